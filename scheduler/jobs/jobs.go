// Package jobs is a scheduler's part in jobs. Storage has the queue.
// A scheduler claims only as many jobs as its replicas could start, so that its
// death spends the retries of few, and the rest go to whichever has room first.
package jobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	"github.com/hotpin/hotpin/internal/cluster/member"
	pb "github.com/hotpin/hotpin/messages"
)

// A wait for a result asks storage at intervals that double, in case another scheduler runs the job.
const (
	firstLook   = 20 * time.Millisecond
	slowestLook = 500 * time.Millisecond
)

// Jobs takes clients' requests about jobs, and runs those that it claims.
type Jobs struct {
	link       *member.Link
	dispatcher *dispatch.Dispatcher
	draining   <-chan struct{}
	log        logrus.FieldLogger
	wake       chan struct{}

	mu       sync.Mutex // Guards the rest. The dispatcher's lock may be held around it.
	claims   map[string]*claim
	backlogs backlogs
	waiters  map[chan struct{}]string // Each is told when this scheduler has stored an outcome of that job.
	awaited  map[string]int           // How many waits for each function's jobs have begun during a drain.
}

// New returns a Jobs that claims nothing until Start. When draining is closed, the waits for results end. Only running
// functions can begin more, and from then on only the jobs of the functions that they wait for are claimed.
func New(link *member.Link, dispatcher *dispatch.Dispatcher, draining <-chan struct{}, log logrus.FieldLogger) *Jobs {
	return &Jobs{
		link:       link,
		dispatcher: dispatcher,
		draining:   draining,
		log:        log,
		wake:       make(chan struct{}, 1),
		claims:     map[string]*claim{},
		backlogs:   newBacklogs(),
		waiters:    map[chan struct{}]string{},
		awaited:    map[string]int{},
	}
}

// Wake says that there may be jobs to claim, or room for more.
func (j *Jobs) Wake() { nudge(j.wake) }

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Submit answers a Submit.
func (j *Jobs) Submit(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	submit := m.GetSubmit()
	if submit.Key == "" {
		submit.Key = rand.Text() // So that sending it to a second storage member makes no second job.
	}
	response, err := j.link.Storage.Request(ctx, m)
	if errors.Is(err, pb.ErrUnavailable) {
		return nil, fmt.Errorf("storage did not confirm the job; submit it again, with the same key if it must not run twice: %w", err)
	} else if err == nil {
		j.noteChange(submit.Function)
	}
	return response, err
}

// ChangeMany answers a request that may change many jobs: RetryJobs or PurgeJobs.
func (j *Jobs) ChangeMany(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	defer j.noteChange(cmp.Or(m.GetRetryJobs().GetFunction(), m.GetPurgeJobs().GetFunction()))
	return j.link.Storage.Request(ctx, m)
}

// noteChange has a function's queue read now or, if the function is not known, every queue soon.
func (j *Jobs) noteChange(function string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if function != "" {
		j.backlogs.touch(function)
	} else {
		j.backlogs.surveyBy(time.Now())
	}
	j.Wake()
}

// Cancel answers a CancelSubmitted.
func (j *Jobs) Cancel(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	defer j.Wake()
	return j.link.Storage.Request(ctx, m)
}

func (j *Jobs) isDraining() bool {
	select {
	case <-j.draining:
		return true
	default:
		return false
	}
}

// await has a draining scheduler claim a function's jobs until done is called, since a running call cannot end without one of them.
func (j *Jobs) await(function string) (done func()) {
	count := func(change int) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.awaited[function] += change
	}
	count(1)
	j.noteChange(function)
	return func() { count(-1) }
}

// Result answers a GetResult. Once it has seen the job, it waits out an outage of storage too.
func (j *Jobs) Result(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	ask, stored := m.GetGetResult(), make(chan struct{}, 1)
	j.mu.Lock()
	j.waiters[stored] = ask.Id
	j.mu.Unlock()
	defer func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.waiters, stored)
	}()

	draining := j.draining
	if j.isDraining() {
		draining = nil
	}
	var last *pb.Message
	deadline := time.Now().Add(min(ask.Wait.AsDuration(), pb.MaxResultWait))
	for pause := firstLook; ; pause = min(2*pause, slowestLook) {
		response, err := j.link.Storage.Request(ctx, m)
		switch call := response.GetResponse().GetDurableCall(); {
		case call != nil && call.State != pb.DurableEnded:
			if last == nil && draining == nil {
				defer j.await(call.Function)()
			}
			last = response
		case call != nil || last == nil || !errors.Is(err, pb.ErrUnavailable):
			return response, err
		}
		if !time.Now().Before(deadline) {
			return last, nil
		}
		select {
		case <-time.After(min(pause, time.Until(deadline))):
		case <-stored:
		case <-draining:
			return last, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
