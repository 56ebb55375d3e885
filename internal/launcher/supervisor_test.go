package launcher

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

// timeline records what happened, and when in virtual time.
type timeline struct {
	began  time.Time
	mu     sync.Mutex
	events []string
}

func (tl *timeline) note(format string, args ...any) {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	tl.events = append(tl.events, fmt.Sprint(time.Since(tl.began), " ", fmt.Sprintf(format, args...)))
}

// take returns the events since it was last called.
func (tl *timeline) take() (events []string) {
	synctest.Wait()
	tl.mu.Lock()
	defer tl.mu.Unlock()
	events, tl.events, tl.began = tl.events, nil, time.Now()
	return events
}

// fakeRunner runs members that exit when a test tells them to, and that take a second to drain.
type fakeRunner struct {
	timeline *timeline
	exits    map[string]chan error
}

func (r fakeRunner) run(_ context.Context, m *member, drain <-chan struct{}) error {
	r.timeline.note("start %s", m.name)
	select {
	case err := <-r.exits[m.name]:
		return err
	case <-drain:
		r.timeline.note("drain %s", m.name)
		time.Sleep(time.Second)
		return nil
	}
}

func (fakeRunner) lastLogLine(*member) string { return "last line" }

// supervise starts a supervisor of some members, which are named as the launcher names them.
func supervise(t *testing.T, died func(error), counts map[pb.Tier]int) (r fakeRunner, stop func()) {
	log, _ := test.NewNullLogger()
	r = fakeRunner{&timeline{}, map[string]chan error{}}
	s := &supervisor{runner: r, log: log, died: died, left: func(remaining []*member) { r.timeline.note("%d remain", len(remaining)) }}
	for tier, count := range counts {
		for n := range count {
			s.members, r.exits[memberName(tier, n)] = append(s.members, &member{name: memberName(tier, n), tier: tier}), make(chan error)
		}
	}
	stop = s.start(t.Context())
	assert.Len(t, r.timeline.take(), len(s.members))
	return r, stop
}

func TestAMemberThatKeepsDyingIsRestartedEverMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deaths := make(chan error, 100)
		r, stop := supervise(t, func(err error) { deaths <- err }, map[pb.Tier]int{pb.Storage: 1})
		restartsAfter := func(delay time.Duration) {
			r.timeline.take()
			r.exits["storage-1"] <- errors.New("crashed")
			time.Sleep(delay)
			assert.Equal(t, []string{fmt.Sprint(delay, " start storage-1")}, r.timeline.take())
		}
		for _, millis := range []time.Duration{0, 50, 100, 200, 400, 800, 1600, 3200, 5000, 5000} {
			restartsAfter(millis * time.Millisecond)
		}
		assert.Equal(t, "storage-1 crashed: last line", (<-deaths).Error())

		time.Sleep(minUptime + 1)
		restartsAfter(0)
		restartsAfter(restartDelay.Min)

		r.exits["storage-1"] <- errors.New("crashed")
		synctest.Wait()
		stop()
		assert.Empty(t, r.timeline.take(), "a stop ends the wait for a restart")
	})
}

func TestAMemberThatHasDrainedStaysDownUnlessItsTierNeedsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, stop := supervise(t, func(error) {}, map[pb.Tier]int{pb.Scheduler: 2, pb.Executor: 1})
		defer stop()
		for _, step := range [][2]string{{"scheduler-1", "0s 2 remain"}, {"scheduler-2", "0s start scheduler-2"}, {"executor-1", "0s 1 remain"}} {
			r.exits[step[0]] <- nil
			assert.Equal(t, step[1:], r.timeline.take())
		}
	})
}

func TestTiersStopInOrderAndTheirMembersTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, stop := supervise(t, func(err error) { t.Error(err) }, map[pb.Tier]int{pb.Storage: 1, pb.Executor: 2, pb.Monitor: 1, pb.Scheduler: 1})
		stop()
		assert.ElementsMatch(t, []string{"0s drain scheduler-1", "1s drain monitor-1", "2s drain executor-1", "2s drain executor-2", "3s drain storage-1"}, r.timeline.take())
	})
}

// fakeProcess ignores every signal but one.
type fakeProcess struct {
	timeline *timeline
	fatal    syscall.Signal
	exited   chan struct{}
}

func (p fakeProcess) Done() <-chan struct{} { return p.exited }

func (p fakeProcess) Signal(sig syscall.Signal) {
	if p.timeline.note("%s", sig); sig == p.fatal {
		close(p.exited)
	}
}

func TestAProcessIsAskedThenToldThenKilled(t *testing.T) {
	for steps, fatal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGKILL} {
		synctest.Test(t, func(t *testing.T) {
			p, drain := fakeProcess{&timeline{began: time.Now()}, fatal, make(chan struct{})}, make(chan struct{})
			time.AfterFunc(time.Second, func() { close(drain) })
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			stopWhen(ctx, drain, p)
			time.Sleep(time.Minute)
			assert.Equal(t, []string{"1s terminated", "10s interrupt", "15s killed"}[:steps+1], p.timeline.take())
		})
	}
}
