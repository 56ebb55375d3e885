package cpu

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
)

func TestTheQueueOutlivesAFailureAndShowsWhenItIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, unstick := &Manager{queue: newQueue("greedy")}, make(chan struct{})
		log, _ := test.NewNullLogger()
		go m.queue.run(t.Context(), log)
		var handled []allocate.Action
		add := func(action allocate.Action, err error) {
			m.queue.add(action, func(context.Context) error {
				<-unstick
				handled = append(handled, action)
				return err
			})
		}
		add(allocate.Assign, errors.New("no room"))
		add(reconcile, nil)
		add(allocate.Assign, nil)
		add(reconcile, nil)
		time.Sleep(time.Minute)
		assert.Equal(t, time.Minute, m.BusyFor())
		assert.EqualValues(t, 2, m.queue.status().Depth, "a periodic event waits only once")

		close(unstick)
		synctest.Wait()
		assert.Equal(t, []allocate.Action{allocate.Assign, reconcile, allocate.Assign}, handled)
		assert.Zero(t, m.BusyFor())
		c := m.queue.status().Actions["assign"]
		assert.Equal(t, []float64{2, 2, 1, 1, 60}, []float64{c.Enqueued, c.Dequeued, c.Succeeded, c.Failed, c.WaitSeconds})
	})
}
