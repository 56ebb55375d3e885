package jobs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const (
	// failureDelay is the wait after an exchange with storage that failed.
	failureDelay = 100 * time.Millisecond
	// fullStoreDelay is the wait before a response that did not fit in the store is offered again.
	fullStoreDelay = time.Second
	// maxUnstored is how many of a function's results may wait for space in the store before no more of its
	// jobs are claimed. It is more than one, since a single result may be too large where the others fit.
	maxUnstored = 4
	// maxUploads is how many of a function's large results may be on their way to storage before no more of its jobs are claimed.
	maxUploads = 4
	// flushTimeout is how long a scheduler that stops tries to store its last outcomes.
	flushTimeout = 10 * time.Second
)

var errStoreFull = &pb.Error{Code: pb.ErrUnavailable, Interrupted: true, Message: "its scheduler stopped while the store had no room for its result"}

// claimState is how far a claim has got. A claim is forgotten when storage takes its response, or revokes it.
type claimState int

const (
	running   claimState = iota // The dispatcher has the job.
	ended                       // The response goes to storage in the next exchange.
	unstored                    // The response did not fit in the store, and is offered again at intervals.
	uploading                   // The result is large, and goes to storage in a request of its own.
)

// claim is an attempt of a job that storage has given this scheduler. It is the caller that the dispatcher answers.
type claim struct {
	service   *Service
	attempt   *pb.Attempt
	state     claimState
	args      []*pb.Value // They are released when the attempt ends.
	response  *pb.Message // Nil while it is running.
	refusedAt time.Time   // When the response last did not fit in the store, or zero if it never has.
	// stopUpload is set once the result is being uploaded.
	stopUpload func()
}

// Send takes the job's response.
func (c *claim) Send(response *pb.Message) {
	s := c.service
	s.mu.Lock()
	defer s.mu.Unlock()
	bulk.Release(c.args)
	switch {
	case s.claims[c.attempt.Id] != c: // It has been revoked.
		bulk.Release(response.Values)
	case slices.ContainsFunc(response.Values, bulk.NeedsHandle):
		ctx, cancel := context.WithCancel(context.Background())
		c.state, c.response, c.stopUpload = uploading, response, cancel
		s.uploads.Go(func() {
			defer cancel()
			s.upload(ctx, c, response)
		})
	default:
		c.end(response)
	}
	s.Wake()
}

// end gives the claim the response that the next exchange carries, in place of any other.
func (c *claim) end(response *pb.Message) {
	c.release()
	c.state, c.response, c.refusedAt = ended, response, time.Time{}
}

// release lets go of the claim's large values.
func (c *claim) release() {
	if bulk.Release(c.args); c.stopUpload != nil {
		c.stopUpload()
	}
}

// waitsForRoom reports whether the claim's response did not fit in the store.
func (c *claim) waitsForRoom() bool { return !c.refusedAt.IsZero() }

// RecordRetry implements [dispatch.Claim].
func (c *claim) RecordRetry(step string, spent uint32) error {
	config := &c.service.config
	spend := &pb.SpendRetry{Scheduler: config.Self(), Attempt: c.attempt, Step: step, Spent: spent}
	_, err := config.Storage.Request(context.Background(), &pb.Message{Body: &pb.Message_SpendRetry{SpendRetry: spend}})
	return err
}

func (c *claim) resultSize() int { return pb.PayloadSize(c.response.Values) }

// Start begins to claim and run jobs. Call stop once the dispatcher has answered every job. It stores the outcomes that it can.
// It first waits for the large results that are on their way to storage, until its context ends.
func (s *Service) Start() (stop func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	stopping := make(chan struct{})
	var loop sync.WaitGroup
	loop.Go(func() {
		if failing := s.run(ctx, stopping); failing {
			_, _ = s.exchange(ctx) // Storage may have handed out jobs in an answer that was lost. It repeats them, and the dispatcher refuses them.
		}
		s.flush(ctx)
		s.stopUploads()
	})
	return func(draining context.Context) {
		defer cancel()
		for draining.Err() == nil && s.isUploading() {
			time.Sleep(failureDelay)
		}
		defer time.AfterFunc(flushTimeout, cancel).Stop()
		close(stopping)
		loop.Wait()
	}
}

// run exchanges with storage until stopping is closed, and reports whether the last exchange failed.
func (s *Service) run(ctx context.Context, stopping <-chan struct{}) (failing bool) {
	for pause := idleSurveyInterval; ; {
		select {
		case <-time.After(pause):
		case <-s.wake:
		case <-stopping:
			return failing
		}
		var err error
		if pause, err = s.exchange(ctx); err != nil && !failing {
			s.config.Log.WithError(err).Warn("jobs wait for storage")
		}
		failing = err != nil
	}
}

// flush gives storage every outcome that is left. It discards a result that does not fit in the store, and that job waits again.
func (s *Service) flush(ctx context.Context) {
	for s.discardUnstored() > 0 {
		if _, err := s.exchange(ctx); ctx.Err() != nil {
			s.config.Log.WithError(err).Warn("the last outcomes of jobs were not stored, so those jobs count as interrupted")
			return
		} else if err != nil || s.isUploading() {
			time.Sleep(failureDelay)
		}
	}
}

// discardUnstored replaces each result that does not fit with an error, and returns how many claims are left.
func (s *Service) discardUnstored() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		if c.waitsForRoom() {
			c.end(pb.Respond(0, errStoreFull))
		}
	}
	return len(s.claims)
}

// Warnings names the job with the largest result that does not fit in the store, if there is one.
func (s *Service) Warnings() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var largest *claim
	for _, c := range s.claims {
		if c.waitsForRoom() && (largest == nil || cmp.Or(c.resultSize()-largest.resultSize(), cmp.Compare(c.attempt.Id, largest.attempt.Id)) > 0) {
			largest = c
		}
	}
	if largest == nil {
		return nil
	}
	return []string{fmt.Sprintf("the job %s of %s has run, and its result of %s waits for room in the store; make room, or cancel that job",
		largest.attempt.Id, largest.attempt.Function, humanize.IBytes(uint64(largest.resultSize())))}
}

// exchange gives storage the outcomes so far, starts the jobs that it gives back, and returns how soon to ask again.
func (s *Service) exchange(ctx context.Context) (pause time.Duration, err error) {
	request, sent := s.newRequest(), time.Now()
	response, err := s.config.Storage.Request(ctx, request)
	claimed := response.GetResponse().GetClaimedJobs()
	var payloads []*pb.Message
	if err == nil {
		payloads, err = unpackPayloads(ctx, response.Values, len(claimed.GetJobs()))
	}

	s.mu.Lock()
	var revoked, given []*claim
	if err != nil {
		s.backlogs.reset(time.Now())
		pause = failureDelay
	} else {
		s.backlogs.update(request.GetClaimJobs(), claimed, sent, time.Now())
		revoked, given = s.reconcile(request.GetClaimJobs().Ended, claimed, payloads)
		pause = s.backlogs.untilSurvey(time.Now())
	}
	known := maps.Clone(s.backlogs.known)
	s.mu.Unlock()

	s.config.Dispatcher.SetBacklogs(known)
	for _, c := range revoked {
		s.config.Dispatcher.Cancel(c, 0)
	}
	for i, c := range given {
		s.start(c, payloads[i])
	}
	return pause, err
}

// unpackPayloads decodes the payloads of some claimed jobs. It gives each its large values, which stay in storage until an executor reads them.
func unpackPayloads(ctx context.Context, values []*pb.Value, jobs int) ([]*pb.Message, error) {
	large := values[jobs:]
	packed, err := bulk.Load(ctx, values[:jobs])
	if err != nil {
		bulk.Release(large)
		return nil, err
	}
	payloads := make([]*pb.Message, jobs)
	for i := range payloads {
		payloads[i] = &pb.Message{}
		if err := pb.Unpack(packed[i:i+1], payloads[i]); err != nil {
			payloads[i] = pb.Respond(0, err)
		}
		for j, v := range payloads[i].Values {
			if v.Handle != nil && len(large) > 0 {
				large[0].Codec = v.Codec
				payloads[i].Values[j], large = large[0], large[1:]
			}
		}
	}
	return payloads, nil
}

func (s *Service) start(c *claim, args *pb.Message) {
	if args.Err() != nil { // Its payload did not decode.
		c.Send(args)
		return
	}
	call := cmp.Or(args.GetCall(), &pb.Call{}) // The payload has a Call only if the job has settings.
	a := c.attempt
	call.Function = pb.JoinTarget(a.Function, call.Method)
	call.Attempt, call.Accept, call.Exclusive, call.Traceparent = a.Attempt, a.Accept, a.Exclusive, a.Traceparent
	args.Body = &pb.Message_Call{Call: call}
	s.config.Dispatcher.SubmitJob(c, args, a)
}

// newRequest returns a Claim that carries the outcomes so far, and asks for as many jobs as could start.
func (s *Service) newRequest() *pb.Message {
	capacity := s.config.Dispatcher.JobCapacity()
	var attempts []*pb.Attempt
	var responses []*pb.Message
	var held []string
	size, unstoredOf, uploadsOf := 0, map[string]int{}, map[string]int{}

	s.mu.Lock()
	if s.isDraining() {
		maps.DeleteFunc(capacity, func(function string, _ uint32) bool { return s.awaited[function] == 0 })
	}
	for id, c := range s.claims {
		function := c.attempt.Function
		if c.waitsForRoom() {
			unstoredOf[function]++
		} else if c.state == uploading {
			uploadsOf[function]++
		}
		if unstoredOf[function] >= maxUnstored || uploadsOf[function] >= maxUploads {
			delete(capacity, function)
		}
		switch {
		case c.state == running, c.state == uploading, c.state == unstored && time.Since(c.refusedAt) < fullStoreDelay:
			held = append(held, id)
		case size >= pb.BatchSize:
			held = append(held, id)
			s.Wake()
		default:
			attempts, responses, size = append(attempts, c.attempt), append(responses, c.response), size+c.resultSize()
			s.backlogs.touch(function) // The job may wait again.
		}
	}
	ask := s.backlogs.newClaim(capacity, time.Now())
	s.mu.Unlock()

	ask.Scheduler, ask.Ended, ask.Running = s.config.Self(), attempts, held
	request := &pb.Message{Body: &pb.Message_ClaimJobs{ClaimJobs: ask}}
	for _, response := range responses {
		request.Values = append(request.Values, pb.Pack(response))
	}
	return request
}

// reconcile brings the claims into line with storage's answer to the outcomes that were sent. A job may be both revoked and given again.
func (s *Service) reconcile(sent []*pb.Attempt, claimed *pb.ClaimedJobs, payloads []*pb.Message) (revoked, given []*claim) {
	for _, attempt := range sent {
		switch c := s.claims[attempt.Id]; {
		case c == nil: // An upload that was being stopped has stored its result after all.
		case slices.Contains(claimed.Unstored, attempt.Id):
			c.state, c.refusedAt = unstored, time.Now()
		default:
			s.forget(c)
		}
	}
	for _, id := range claimed.Revoked {
		if c := s.claims[id]; c != nil { // Storage also revokes a job whose upload it has just taken.
			revoked = append(revoked, c)
			s.forget(c)
		}
	}
	for i, attempt := range claimed.Jobs {
		s.claims[attempt.Id] = &claim{service: s, attempt: attempt, args: payloads[i].Values}
		given = append(given, s.claims[attempt.Id])
	}
	return revoked, given
}

// forget forgets a claim that storage has ended, and wakes those who wait for its job.
func (s *Service) forget(c *claim) {
	if c.release(); s.claims[c.attempt.Id] == c {
		delete(s.claims, c.attempt.Id)
	}
	for waiter, id := range s.waiters {
		if id == c.attempt.Id {
			signal(waiter)
		}
	}
}
