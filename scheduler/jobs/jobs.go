// Package jobs is a scheduler's part in jobs. It passes clients' requests about jobs on to storage, which has
// the queue. It also claims jobs from storage, runs each as a call, and returns the outcomes with its next claim.
//
// A scheduler claims only as many jobs as its replicas could start. Its death then
// spends the retries of few jobs, and the rest go to whichever scheduler is free first.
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

	"github.com/hotpin/hotpin/internal/base/backoff"
	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

// resultPoll spaces the requests to storage for a result that is awaited, in case another scheduler runs the job.
var resultPoll = backoff.Exponential{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}

// Storage is the storage tier.
type Storage interface {
	Request(context.Context, *pb.Message) (*pb.Message, error)
}

// Dispatcher runs the jobs that are claimed. It is a [dispatch.Dispatcher].
type Dispatcher interface {
	JobCapacity() map[string]uint32
	SetBacklogs(map[string]dispatch.Backlog)
	SubmitJob(dispatch.Claim, *pb.Message, *pb.Attempt)
	Cancel(caller dispatch.Peer, id uint64)
}

// Config is what a [Service] works with.
type Config struct {
	// Self returns the scheduler's present incarnation, which is what holds a claim.
	Self       func() *pb.Member
	Storage    Storage
	Dispatcher Dispatcher
	// Draining is closed when the scheduler begins to drain, which ends the waits for results. Only a running
	// function can begin another wait. From then on, jobs are claimed only for the functions whose results are awaited.
	Draining <-chan struct{}
	Log      logrus.FieldLogger
}

// Service answers clients' requests about jobs, and runs the jobs that it claims.
type Service struct {
	config  Config
	wake    chan struct{}
	uploads sync.WaitGroup

	mu       sync.Mutex        // Guards the fields below and the claims. The dispatcher's lock may be held around it.
	claims   map[string]*claim // By the job's id.
	backlogs backlogs
	waiters  map[chan struct{}]string // Each is signalled when this scheduler has stored an outcome of the job with that id.
	awaited  map[string]int           // For each function, how many waits for its jobs began during the drain and have not ended.
}

// New returns a Service that claims nothing until it is started.
func New(config Config) *Service {
	return &Service{
		config:   config,
		wake:     make(chan struct{}, 1),
		claims:   map[string]*claim{},
		backlogs: newBacklogs(),
		waiters:  map[chan struct{}]string{},
		awaited:  map[string]int{},
	}
}

// Wake says that there may be jobs to claim, or capacity for more.
func (s *Service) Wake() { signal(s.wake) }

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Submit answers a Submit.
func (s *Service) Submit(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	submit := m.GetSubmit()
	if submit.Key == "" {
		submit.Key = rand.Text() // So that sending it to a second storage member makes no second job.
	}
	response, err := s.config.Storage.Request(ctx, m)
	if errors.Is(err, pb.ErrUnavailable) {
		return nil, fmt.Errorf("storage did not confirm the job; submit it again, with the same key if it must not run twice: %w", err)
	} else if err == nil {
		s.queueChanged(pb.FunctionOf(submit.Function))
	}
	return response, err
}

// ChangeMany answers a request that may change many jobs: RetryJobs or PurgeJobs.
func (s *Service) ChangeMany(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	defer s.queueChanged(cmp.Or(m.GetRetryJobs().GetFunction(), m.GetPurgeJobs().GetFunction()))
	return s.config.Storage.Request(ctx, m)
}

// queueChanged makes the next claim read a function's queue. With no function, it makes a survey happen soon.
func (s *Service) queueChanged(function string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if function != "" {
		s.backlogs.touch(function)
	} else {
		s.backlogs.surveyBy(time.Now())
	}
	s.Wake()
}

// Cancel answers a CancelSubmitted.
func (s *Service) Cancel(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	defer s.Wake()
	return s.config.Storage.Request(ctx, m)
}

func (s *Service) isDraining() bool {
	select {
	case <-s.config.Draining:
		return true
	default:
		return false
	}
}

// await makes a draining scheduler claim a function's jobs until done is called, since a running call is waiting for one of them.
func (s *Service) await(function string) (done func()) {
	count := func(change int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.awaited[function] += change
	}
	count(1)
	s.queueChanged(function)
	return func() { count(-1) }
}

// Result answers a GetResult. Once it has seen that the job exists, it goes on waiting through an outage of storage.
func (s *Service) Result(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	ask, stored := m.GetGetResult(), make(chan struct{}, 1)
	s.mu.Lock()
	s.waiters[stored] = ask.Id
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiters, stored)
	}()

	draining := s.config.Draining
	if s.isDraining() {
		draining = nil // The wait comes from a running function, so the drain must not end it.
	}
	var last *pb.Message
	deadline := time.Now().Add(min(ask.Wait.AsDuration(), pb.MaxResultWait))
	for polls := 0; ; polls++ {
		response, err := s.config.Storage.Request(ctx, m)
		switch call := response.GetResponse().GetDurableCall(); {
		case call != nil && call.State != pb.DurableEnded:
			if last == nil && draining == nil {
				defer s.await(call.Function)()
			}
			last = response
		case call != nil || last == nil || !errors.Is(err, pb.ErrUnavailable):
			return response, err
		}
		if !time.Now().Before(deadline) {
			return last, nil
		}
		select {
		case <-time.After(min(resultPoll.Delay(polls), time.Until(deadline))):
		case <-stored:
		case <-draining:
			return last, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
