package jobs

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

const (
	defaultPageSize = 100
	// scanKeys is how many keys are read at a time when most may be too old to list.
	scanKeys = 8192
	// scanRounds bounds the work for one page, which may then be short.
	scanRounds = 16
)

// List returns a page of jobs, newest first.
func (s *Store) List(ctx context.Context, ask *pb.ListJobs) (page *pb.JobPage, err error) {
	if err := ask.Validate(); err != nil {
		return nil, err
	}
	err = s.transact(ctx, func(t txn) error {
		l, err := newListing(t, ask)
		if err != nil {
			return err
		}
		if ask.State == pb.JobRunning {
			l.addRunning()
		}
		for round := 0; round < scanRounds && !l.done && l.remaining() > 0; round++ {
			l.addFromIndex()
		}
		page = &pb.JobPage{Jobs: l.jobs}
		if !l.done {
			page.Cursor = records.Stamp(l.since) + "/" + l.after
		}
		return nil
	})
	return page, err
}

// listing builds a page of jobs.
type listing struct {
	txn   txn
	ask   *pb.ListJobs
	since time.Time // Jobs that last changed before this are left out.
	// purging is true while some jobs that are indexed as open have been cancelled by a purge.
	purging bool

	jobs  []*pb.Job
	after string // The position of the last job that has been looked at.
	done  bool   // It is true once no job is left to look at.
}

func newListing(t txn, ask *pb.ListJobs) (*listing, error) {
	l := &listing{txn: t, ask: ask, since: time.UnixMicro(0), purging: len(t.index.purgedQueues(ask.Function)) > 0}
	if since, after, _ := strings.Cut(ask.Cursor, "/"); ask.Cursor != "" { // The cursor keeps the first page's time, so that it does not drift.
		if l.since, l.after = records.ParseStamp(since), after; records.Stamp(l.since) != since || after == "" {
			return nil, pb.Errorf(pb.ErrInvalid, "the cursor %.80q is not one that a page of jobs had; leave it out to start again", ask.Cursor)
		}
	} else if ask.Since != nil {
		l.since = time.UnixMicro(max(0, t.Now().Add(-ask.Since.AsDuration()).UnixMicro()))
	}
	return l, nil
}

// remaining returns how many more jobs the page takes.
func (l *listing) remaining() int {
	return int(min(cmp.Or(l.ask.Limit, defaultPageSize), pb.MaxJobPage)) - len(l.jobs)
}

// add puts a job on the page if it is one that was asked for.
func (l *listing) add(record *pb.DurableCall) {
	job := l.txn.visible(record)
	if job != nil && cmp.Or(l.ask.Function, job.Function) == job.Function && cmp.Or(l.ask.State, job.JobState()) == job.JobState() && !job.Changed.AsTime().Before(l.since) {
		l.jobs = append(l.jobs, l.txn.summarize(job))
	}
}

// addRunning fills the page from the schedulers' claims, of which there are far fewer than open jobs.
func (l *listing) addRunning() {
	running := l.txn.index.peekRunning()
	slices.SortFunc(running, func(a, b *pb.DurableCall) int { return strings.Compare(positionOf(a), positionOf(b)) })
	for _, job := range running {
		if l.remaining() == 0 {
			return
		}
		if position := positionOf(job); position > l.after {
			l.after = position
			l.add(job)
		}
	}
	l.done = true
}

// addFromIndex merges the next keys of the groups that may hold the jobs asked for.
func (l *listing) addFromIndex() {
	atOnce := l.remaining() + 1
	if l.since.UnixMicro() > 0 {
		atOnce = scanKeys
	}
	var positions []string
	horizon := records.PastAll("") // Every group has been read up to this position.
	for _, group := range l.groups() {
		prefix, from := listPrefix(l.ask.Function, group), ""
		if l.after != "" {
			from = records.PastAll(l.after)
		}
		for i, key := range l.txn.Between(prefix+from, records.PastAll(prefix), atOnce) {
			changed := records.LastPart(key)
			position := key[len(prefix) : len(key)-len(changed)-1]
			if !records.ParseStamp(changed).Before(l.since) || (group == groupOpen && l.purging) {
				positions = append(positions, position)
			}
			if i == atOnce-1 {
				horizon = min(horizon, position)
			}
		}
	}
	slices.Sort(positions)
	positions = slices.DeleteFunc(slices.Compact(positions), func(position string) bool { return position > horizon })
	if remaining := l.remaining(); len(positions) > remaining {
		positions, horizon = positions[:remaining], positions[remaining-1]
	}
	l.after, l.done = horizon, horizon == records.PastAll("")

	ids := make([]string, len(positions))
	for i, position := range positions {
		ids[i] = records.LastPart(position)
	}
	l.txn.fetch(ids)
	for _, id := range ids {
		l.add(l.txn.record(id))
	}
}

// groups returns the groups to read. The open jobs come first, so that a job which ends meanwhile is still found.
func (l *listing) groups() []string {
	switch {
	case l.ask.State == "":
		return []string{groupOpen, pb.JobSucceeded, pb.JobFailed, pb.JobCancelled}
	case l.ask.State == pb.JobWaiting:
		return []string{groupOpen}
	case l.ask.State == pb.JobCancelled && l.purging:
		return []string{groupOpen, pb.JobCancelled}
	default:
		return []string{l.ask.State}
	}
}
