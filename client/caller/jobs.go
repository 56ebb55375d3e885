package caller

import (
	"context"
	"iter"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Jobs finds the jobs that [Caller.Submit] has stored, and runs them again or cancels them.
// A method that is given a function's name returns [pb.ErrNotFound] if that function
// is not deployed and has no jobs. The jobs of a deleted function can still be listed.
type Jobs struct{ c *Caller }

// Jobs returns the cluster's jobs.
func (c *Caller) Jobs() Jobs { return Jobs{c} }

// JobFilter chooses jobs. Its zero value chooses them all.
type JobFilter struct {
	Function string
	// State is one of [pb.JobStates], such as [pb.JobFailed].
	State string
	// Since chooses the jobs that were submitted, were retried or ended within this time.
	Since time.Duration
}

// List yields the jobs, newest first, and fetches them a page at a time. An error is the last.
func (j Jobs) List(ctx context.Context, filter JobFilter) iter.Seq2[*pb.Job, error] {
	return func(yield func(*pb.Job, error) bool) {
		for cursor, more := "", true; more; more = cursor != "" {
			page, err := j.Page(ctx, filter, cursor, pb.MaxJobPage)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, job := range page.GetJobs() {
				if !yield(job, nil) {
					return
				}
			}
			cursor = page.GetCursor()
		}
	}
}

// Page returns at most limit jobs, or 100 if that is zero. The cursor is empty at first, and then that of
// the previous page. Only the last page has an empty cursor; an earlier one may be short, or have no jobs.
func (j Jobs) Page(ctx context.Context, filter JobFilter, cursor string, limit int) (*pb.JobPage, error) {
	response, err := j.c.link.Request(ctx, &pb.Message{Body: &pb.Message_ListJobs{ListJobs: &pb.ListJobs{
		Function: filter.Function,
		State:    filter.State,
		Since:    durationOrUnset(filter.Since),
		Cursor:   cursor,
		Limit:    uint32(min(max(limit, 0), pb.MaxJobPage)),
	}}})
	return response.GetResponse().GetJobs(), err
}

// Get returns a job with its whole error and its traceback, and its arguments if those are still stored.
func (j Jobs) Get(ctx context.Context, id string) (*pb.Job, []pb.Argument, error) {
	return j.get(ctx, &pb.GetJob{Id: id})
}

// Describe is Get for showing a job to a person. It returns only the first 4 KiB of an argument of 1 MiB or more, and the whole size.
func (j Jobs) Describe(ctx context.Context, id string) (*pb.Job, []pb.Argument, error) {
	return j.get(ctx, &pb.GetJob{Id: id, Brief: true})
}

func (j Jobs) get(ctx context.Context, get *pb.GetJob) (*pb.Job, []pb.Argument, error) {
	response, err := j.c.link.Request(ctx, &pb.Message{Body: &pb.Message_GetJob{GetJob: get}})
	if err != nil {
		return nil, nil, err
	}
	return response.GetResponse().GetJob(), pb.ArgumentsOf(response.Values), nil
}

// Count returns how many of a function's jobs are in each state. With an empty name,
// it has an element for each function that has jobs, in order of name.
func (j Jobs) Count(ctx context.Context, function string) ([]*pb.JobCount, error) {
	response, err := j.c.link.Request(ctx, &pb.Message{Body: &pb.Message_CountJobs{CountJobs: &pb.CountJobs{Function: function}}})
	return response.GetResponse().GetJobCounts().GetFunctions(), err
}

// RetryFailed runs a function's failed jobs again, under the same ids and with all their retries.
// It never revives a cancelled job. With an error, it also returns what it had changed by then.
func (j Jobs) RetryFailed(ctx context.Context, function string) (*pb.JobsChanged, error) {
	total := &pb.JobsChanged{}
	for more := true; more; more = total.Cursor != "" {
		if err := j.retry(ctx, &pb.RetryJobs{Function: function, Cursor: total.Cursor}, total); err != nil {
			return total, err
		}
	}
	return total, nil
}

// Retry runs chosen jobs again, which must have failed or been cancelled. Each group of [pb.MaxRetriedIDs]
// is retried whole or not at all. With an error, it also returns what it had changed by then.
func (j Jobs) Retry(ctx context.Context, ids ...string) (*pb.JobsChanged, error) {
	total := &pb.JobsChanged{}
	for group := range slices.Chunk(distinct(ids), pb.MaxRetriedIDs) {
		if err := j.retry(ctx, &pb.RetryJobs{Ids: group}, total); err != nil {
			return total, err
		}
	}
	return total, nil
}

// retry adds what one request changes to total.
func (j Jobs) retry(ctx context.Context, retry *pb.RetryJobs, total *pb.JobsChanged) error {
	response, err := j.c.link.Request(ctx, &pb.Message{Body: &pb.Message_RetryJobs{RetryJobs: retry}})
	total.Add(response.GetResponse().GetJobsChanged())
	return err
}

// distinct returns the ids in their order, without repeats.
func distinct(ids []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		repeat := seen[id]
		seen[id] = true
		return repeat
	})
}

// Purge cancels all the waiting jobs of a function at once. A running job may finish its present attempt.
func (j Jobs) Purge(ctx context.Context, function string) (*pb.JobsChanged, error) {
	response, err := j.c.link.Request(ctx, &pb.Message{Body: &pb.Message_PurgeJobs{PurgeJobs: &pb.PurgeJobs{Function: function}}})
	return response.GetResponse().GetJobsChanged(), err
}
