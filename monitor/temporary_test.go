package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

func TestATemporaryFunctionLastsWhileAClientHoldsIt(t *testing.T) {
	const holdTimeout, holdCheckInterval = 5 * time.Second, time.Second
	w := newStandby(t, nil)
	w.stored[0].Temporary = true
	w.stored = append(w.stored, &pb.Function{Name: "lasting", Version: 1, DeployId: 2})
	w.lease.Live = false
	deleted := func(after time.Duration) (names []string) {
		w.pass(after)
		for _, m := range take(w.storage, (*pb.Message).GetDeleteFunction) {
			names = append(names, m.GetDeleteFunction().Name)
			w.storage.say(pb.Succeed(m.Id))
		}
		return names
	}
	assert.Empty(t, deleted(3*holdTimeout), "with no scheduler, its client cannot hold it")

	first, second := w.add("first", pb.Scheduler, 0), w.add("second", pb.Scheduler, 0)
	first.report.HeldFunctions = []string{"f"}
	assert.Empty(t, deleted(3*holdTimeout))

	first.report.HeldFunctions = nil
	assert.Empty(t, deleted(holdTimeout/2))
	second.report.HeldFunctions = []string{"f"}
	assert.Empty(t, deleted(3*holdTimeout), "its client has moved to another scheduler")

	second.report.HeldFunctions = nil
	assert.Equal(t, []string{"f"}, deleted(holdTimeout+holdCheckInterval))
	assert.Empty(t, deleted(3*holdTimeout))
}
