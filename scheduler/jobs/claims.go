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

	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// failurePause is the wait after an exchange that failed.
	failurePause = 100 * time.Millisecond
	// fullPause is the wait before a response that the store had no room for is offered again.
	fullPause = time.Second
	// mostUnstored is how many of a function's results may wait for room before no more of its jobs
	// are claimed. It is more than one, since a single result may be too large where the others fit.
	mostUnstored = 4
	// flushTimeout is how long a scheduler that stops tries to store its last outcomes.
	flushTimeout = 10 * time.Second
)

var errNoRoom = &pb.Error{Code: pb.ErrUnavailable, Interrupted: true, Message: "its scheduler stopped while the store had no room for its result"}

// claim is an attempt that storage has given this scheduler. It is the caller that the dispatcher answers.
type claim struct {
	*pb.Attempt
	jobs      *Jobs
	response  *pb.Message // Nil until it has ended.
	refusedAt time.Time   // When the store last had no room for the response, if ever.
}

var _ dispatch.RetryLedger = (*claim)(nil)

func (c *claim) Send(response *pb.Message) {
	c.jobs.mu.Lock()
	defer c.jobs.mu.Unlock()
	c.response = response
	c.jobs.Wake()
}

// SpentBy implements [dispatch.RetryLedger].
func (c *claim) SpentBy(step string) uint32 { return c.StepRetries[step] }

// Spend implements [dispatch.RetryLedger].
func (c *claim) Spend(step string, spent uint32) error {
	spend := &pb.SpendRetry{Scheduler: c.jobs.link.Self(), Attempt: c.Attempt, Step: step, Spent: spent}
	_, err := c.jobs.link.Storage.Request(context.Background(), &pb.Message{Body: &pb.Message_SpendRetry{SpendRetry: spend}})
	return err
}

func (c *claim) resultSize() int { return pb.PayloadSize(c.response.Values) }

// Start claims and runs jobs. Stop is for when the dispatcher has drained, and stores what outcomes it can.
func (j *Jobs) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopping := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		if failing := j.run(ctx, stopping); failing {
			_, _ = j.exchange(ctx) // Storage may have given jobs in an answer that was lost. They come again, and are handed back.
		}
		j.flush(ctx)
	})
	return func() {
		defer cancel()
		defer time.AfterFunc(flushTimeout, cancel).Stop()
		close(stopping)
		running.Wait()
	}
}

// run exchanges with storage until stopping is closed, and reports whether the last exchange failed.
func (j *Jobs) run(ctx context.Context, stopping <-chan struct{}) (failing bool) {
	for pause := idleSurvey; ; {
		select {
		case <-time.After(pause):
		case <-j.wake:
		case <-stopping:
			return failing
		}
		var err error
		if pause, err = j.exchange(ctx); err != nil && !failing {
			j.log.WithError(err).Warn("jobs wait for storage")
		}
		failing = err != nil
	}
}

// flush gives storage every outcome that is left. It gives up a result that the store has no room for, and that job waits again.
func (j *Jobs) flush(ctx context.Context) {
	for j.giveUpUnstored() > 0 {
		if _, err := j.exchange(ctx); ctx.Err() != nil {
			j.log.WithError(err).Warn("the last outcomes of jobs were not stored, so those jobs count as interrupted")
			return
		} else if err != nil {
			time.Sleep(failurePause)
		}
	}
}

// giveUpUnstored returns how many claims are held.
func (j *Jobs) giveUpUnstored() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, c := range j.claims {
		if !c.refusedAt.IsZero() {
			c.response, c.refusedAt = pb.Respond(0, errNoRoom), time.Time{}
		}
	}
	return len(j.claims)
}

// Warnings names the job with the largest result that the store has no room for, if there is one.
func (j *Jobs) Warnings() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var largest *claim
	for _, c := range j.claims {
		if !c.refusedAt.IsZero() && (largest == nil || cmp.Or(c.resultSize()-largest.resultSize(), cmp.Compare(c.Id, largest.Id)) > 0) {
			largest = c
		}
	}
	if largest == nil {
		return nil
	}
	return []string{fmt.Sprintf("the job %s of %s has run, and its result of %s waits for room in the store; make room, or cancel that job",
		largest.Id, largest.Function, humanize.IBytes(uint64(largest.resultSize())))}
}

// exchange gives storage the outcomes so far, starts the jobs that it gives back, and returns how soon to ask again.
func (j *Jobs) exchange(ctx context.Context) (pause time.Duration, err error) {
	request, sent := j.newRequest(), time.Now()
	response, err := j.link.Storage.Request(ctx, request)
	claimed := response.GetResponse().GetClaimed()

	j.mu.Lock()
	var revoked, given []*claim
	if err != nil {
		j.backlogs.lose(time.Now())
		pause = failurePause
	} else {
		j.backlogs.learn(request.GetClaim(), claimed, sent, time.Now())
		revoked, given = j.settle(request.GetClaim().Ended, claimed)
		pause = j.backlogs.untilSurvey(time.Now())
	}
	known := maps.Clone(j.backlogs.known)
	j.mu.Unlock()

	j.dispatcher.SetStored(known)
	for _, c := range revoked {
		j.dispatcher.Cancel(c, 0)
	}
	for i, c := range given {
		j.start(c, response.Values[i])
	}
	return pause, err
}

func (j *Jobs) start(c *claim, payload *pb.Value) {
	var args pb.Message
	if err := pb.Unpack([]*pb.Value{payload}, &args); err != nil {
		c.Send(pb.Respond(0, err))
		return
	}
	call := cmp.Or(args.GetCall(), &pb.Call{}) // The payload has one if the job has settings.
	call.Function, call.Attempt, call.Accept, call.Alone, call.Traceparent = c.Function, c.Attempt.Attempt, c.Accept, c.Alone, c.Traceparent
	args.Body = &pb.Message_Call{Call: call}
	j.dispatcher.SubmitJob(c, &args, c.Excused)
}

func (j *Jobs) newRequest() *pb.Message {
	room := j.dispatcher.Room()
	var ended []*pb.Attempt
	var held []string
	var responses []*pb.Message
	size, unstored := 0, map[string]int{}

	j.mu.Lock()
	if j.isDraining() {
		maps.DeleteFunc(room, func(function string, _ uint32) bool { return j.awaited[function] == 0 })
	}
	for id, c := range j.claims {
		refused := !c.refusedAt.IsZero()
		if refused {
			unstored[c.Function]++
		}
		if unstored[c.Function] >= mostUnstored {
			delete(room, c.Function)
		}
		switch {
		case c.response == nil, refused && time.Since(c.refusedAt) < fullPause:
			held = append(held, id)
		case size >= pb.BatchSize:
			held = append(held, id)
			j.Wake()
		default:
			ended, responses, size = append(ended, c.Attempt), append(responses, c.response), size+c.resultSize()
			j.backlogs.touch(c.Function) // The job may wait again.
		}
	}
	ask := j.backlogs.ask(room, time.Now())
	j.mu.Unlock()

	ask.Scheduler, ask.Ended, ask.Held = j.link.Self(), ended, held
	request := &pb.Message{Body: &pb.Message_Claim{Claim: ask}}
	for _, response := range responses {
		request.Values = append(request.Values, pb.Pack(response))
	}
	return request
}

// settle brings the claims into line with storage's answer. A job may be both revoked and given again.
func (j *Jobs) settle(ended []*pb.Attempt, claimed *pb.Claimed) (revoked, given []*claim) {
	stored := map[string]bool{}
	for _, attempt := range ended {
		if slices.Contains(claimed.Unstored, attempt.Id) {
			j.claims[attempt.Id].refusedAt = time.Now()
		} else {
			stored[attempt.Id] = true
			delete(j.claims, attempt.Id)
		}
	}
	for waiter, id := range j.waiters {
		if stored[id] {
			nudge(waiter)
		}
	}
	for _, id := range claimed.Revoked {
		revoked = append(revoked, j.claims[id])
		delete(j.claims, id)
	}
	for _, attempt := range claimed.Calls {
		j.claims[attempt.Id] = &claim{Attempt: attempt, jobs: j}
		given = append(given, j.claims[attempt.Id])
	}
	return revoked, given
}
