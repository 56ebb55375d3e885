package doctor

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

func TestAStoreFailsUnlessItCanGoOnTakingData(t *testing.T) {
	for _, c := range []struct {
		store *pb.StoreSummary
		state State
		found string
	}{
		{&pb.StoreSummary{UsedBytes: 1 << 30}, OK, "1.0 GiB used"},
		{&pb.StoreSummary{UsedBytes: 1 << 30, FreeBytes: new(200. * (1 << 20))}, OK, "1.0 GiB used, 200 MiB free"},
		{&pb.StoreSummary{UsedBytes: 1 << 30, FreeBytes: new(100. * (1 << 20))}, Fail, "1.0 GiB used, 100 MiB free, nearly full"},
		{&pb.StoreSummary{UsedBytes: 1 << 10, FreeBytes: new(0.), Full: true}, Fail, "1.0 KiB used, 0 B free, full"},
		{&pb.StoreSummary{Damaged: 1}, Fail, "0 B used, damaged"},
		{&pb.StoreSummary{LacksReplica: true}, Fail, "0 B used, no replica"},
	} {
		c.store.Location = "db"
		finding := capacity(c.store)
		assert.Equal(t, c.state, finding.State, c.found)
		assert.Equal(t, "db: "+c.found, finding.Detail)
	}
}

func TestTheCheckOfRecordsSaysHowFarItGot(t *testing.T) {
	parts := map[string]*pb.StoreChecked{
		"":     {Records: 2, Cursor: "next", Damaged: []string{"a is damaged; set it again"}},
		"next": {Records: 3, Damaged: []string{"a is damaged; set it again"}},
	}
	check := func(_ context.Context, cursor string) (*pb.StoreChecked, error) {
		if parts[cursor] == nil {
			return nil, errors.New("no answer")
		}
		return parts[cursor], nil
	}
	damage := Finding{"records", Fail, "a is damaged", "set it again"}
	assert.Equal(t, []Finding{found("records", "5 records read, which is all"), damage}, records(t.Context(), check))

	delete(parts, "next")
	assert.Equal(t, []Finding{{"records", Fail, "no answer", "see the storage member's log"}, damage}, records(t.Context(), check))

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	findings := records(ended, check)
	assert.Equal(t, Warn, findings[0].State)
	assert.Equal(t, "2 records read before the time was up", findings[0].Detail)
	assert.Equal(t, damage, findings[1])
}
