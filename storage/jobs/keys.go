package jobs

import (
	"math"
	"strconv"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// The package's comment says what is under each prefix.
const (
	jobKeys       = "job/"
	payloadKeys   = "payload/"
	responseKeys  = "response/"
	waitingKeys   = "waiting/"
	delayedKeys   = "delayed/"
	runningKeys   = "running/"
	departedKeys  = "departed/"
	endedKeys     = "ended/"
	damagedKeys   = "damaged/"
	useKeys       = "uses/"
	listKeys      = "list/"
	currentKeys   = "current/"
	purgeKeys     = "purge/"
	countKeys     = "count/"
	successorKeys = "successor/"
)

// The kinds of counter that a queue has.
const (
	countReady   = "ready"
	countDelayed = "delayed"
	countRunning = "running"
)

// groupOpen lists waiting and running jobs together, so that a claim need not move a job in the listings.
// A job that has ended is in the group that is named for its state.
const groupOpen = "open"

// queue is the jobs that a function was given between one purge and the next.
type queue struct{ function, name string }

func queueOf(job *pb.DurableCall) queue { return queue{job.Function, job.Queue} }

// parseQueue returns the queue in a waiting key or a purge key.
func parseQueue(key string) queue { return queue{part(key, 1), part(key, 2)} }

func (q queue) prefix() string { return waitingKeys + q.function + "/" + q.name + "/" }

func (q queue) purgeKey() string { return purgeKeys + q.function + "/" + q.name }

func (q queue) counter(kind string) string { return countKeys + q.function + "/" + kind + "/" + q.name }

func endedCounter(function, state string) string { return countKeys + function + "/" + state }

// counterOf is the one counter that counts a job.
func counterOf(job *pb.DurableCall) string {
	switch {
	case job.State == pb.DurableEnded:
		return endedCounter(job.Function, job.JobState())
	case job.State == pb.DurableRunning:
		return queueOf(job).counter(countRunning)
	case job.Delayed:
		return queueOf(job).counter(countDelayed)
	default:
		return queueOf(job).counter(countReady)
	}
}

func claimsOf(scheduler *pb.Member) string {
	return runningKeys + strconv.FormatUint(scheduler.GetIncarnation(), 16) + "/"
}

func departedKey(scheduler *pb.Member) string {
	return departedKeys + strconv.FormatUint(scheduler.GetIncarnation(), 16)
}

// indexKeys returns all the index keys that a job has in its present state. A nil job has none.
func indexKeys(job *pb.DurableCall) []string {
	if job == nil {
		return nil
	}
	keys := []string{listKey(job.Function, job), listKey("", job)}
	switch job.State {
	case pb.DurableWaiting:
		due := records.Stamp(job.Due.AsTime()) + "/" + job.Id
		if keys = append(keys, queueOf(job).prefix()+due); job.Delayed {
			keys = append(keys, delayedKeys+due)
		}
	case pb.DurableRunning:
		keys = append(keys, claimsOf(job.Claimant)+job.Id)
	default:
		keys = append(keys, endedKeys+records.Stamp(job.Expires.AsTime())+"/"+job.Id)
	}
	if job.Damaged {
		keys = append(keys, damagedKeys+job.Id)
	}
	return keys
}

// listKey is a job's key in the listing of its function or, if function is empty, in that of all functions.
func listKey(function string, job *pb.DurableCall) string {
	group := groupOpen
	if job.State == pb.DurableEnded {
		group = job.JobState()
	}
	return listPrefix(function, group) + positionOf(job) + "/" + records.Stamp(job.Changed.AsTime())
}

func listPrefix(function, group string) string { return listKeys + function + "/" + group + "/" }

// positionOf is the ORDER/ID by which a job sorts in every listing, newest first. It never changes.
func positionOf(job *pb.DurableCall) string {
	return records.Stamp(reverseTime(job.Submitted.AsTime())) + "/" + job.Id
}

// reverseTime reverses the order of times, since an engine lists keys only upwards. It is its own inverse.
func reverseTime(t time.Time) time.Time { return time.UnixMicro(math.MaxInt64 - t.UnixMicro()) }

// idIn returns the id of the job that an index key finds.
func idIn(key string) string {
	if strings.HasPrefix(key, listKeys) {
		return part(key, 4)
	}
	return records.LastPart(key)
}

// part returns one of the parts of a key between its slashes, counting from zero.
func part(key string, n int) string {
	for range n {
		_, key, _ = strings.Cut(key, "/")
	}
	found, _, _ := strings.Cut(key, "/")
	return found
}

// scope narrows a prefix to one function, unless that is empty.
func scope(prefix, function string) string {
	if function == "" {
		return prefix
	}
	return prefix + function + "/"
}
