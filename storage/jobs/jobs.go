// Package jobs keeps jobs in a store: their queues, their attempts and their outcomes.
//
// A job has up to three records. TIME is a [records.Stamp].
//
//	job/ID         a hotpin.v1.DurableCall
//	payload/ID     its arguments and settings, as a hotpin.v1.Message
//	response/ID    how it ended, as a hotpin.v1.Message, unless the job's error says it all
//
// The last two hold the blobs that their large values name.
//
// These keys find jobs, and have no values. They change in the same transaction as the job.
//
//	waiting/FUNCTION/QUEUE/TIME/ID     it waits, and is due then
//	delayed/TIME/ID                    it is counted as not due until then
//	running/INCARNATION/ID             that scheduler is running it
//	ended/TIME/ID                      it is removed then
//	damaged/ID                         one of its records was damaged
//	uses/OBJECT/ID                     it needs the object with that key
//	list/FUNCTION/GROUP/ORDER/ID/TIME  it last changed then; see [listKey]
//
// These are about a function's jobs as a whole.
//
//	current/FUNCTION             the QUEUE that its new jobs join, which is a random name
//	purge/FUNCTION/QUEUE         a hotpin.v1.Purge: the jobs that wait in that queue are cancelled
//	count/FUNCTION/KIND/QUEUE    a counter of the jobs that are ready, delayed or running
//	count/FUNCTION/STATE         a counter of the jobs that have ended in that state
//	successor/ID                 the id of a later job with the same key as that one
//
// This is about a scheduler.
//
//	departed/INCARNATION  the TIME at which its claims were released; see [departedFor]
package jobs

import (
	"context"
	"sync"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

// Host is what jobs need of the rest of the store. A transaction starts again if a record that these functions read changes.
type Host struct {
	// FunctionKey is the key that Function reads, so that it can be fetched along with others.
	FunctionKey func(name string) string
	// Function returns a deployed function, or an error that says why there is none.
	Function func(t *records.Txn, name string) (*pb.Function, error)
	// AlreadyApplied reports whether another attempt at a request has taken effect, so that this attempt must change nothing.
	AlreadyApplied func(t *records.Txn, token *pb.Sending) bool
	// ClaimObjects returns an error if an object is gone. Otherwise it makes sure that none is removed before the transaction has ended.
	ClaimObjects func(t *records.Txn, keys []string) error
	// ReleaseObject has an object removed if it was being kept only for jobs, and [UsesObject] then finds none.
	ReleaseObject func(t *records.Txn, key string)
}

// Store is the jobs in a database. It is safe from any goroutine.
type Store struct {
	db       *records.DB
	blobs    *blobs.Store
	host     Host
	claiming sync.Mutex // Is held for each claim. Claims want the same jobs, so side by side they would only conflict and start again.
}

// New returns the jobs in a database.
func New(db *records.DB, blobs *blobs.Store, host Host) *Store {
	return &Store{db: db, blobs: blobs, host: host}
}

// txn is a transaction that reads and writes jobs.
type txn struct {
	*records.Txn
	index index
	uses  uses
	host  Host
}

func (s *Store) within(t *records.Txn) txn { return txn{t, index{t}, uses{t, s.host}, s.host} }

func (s *Store) transact(ctx context.Context, change func(txn) error) error {
	return s.db.Transact(ctx, func(t *records.Txn) error { return change(s.within(t)) })
}

func (s *Store) clean(ctx context.Context, step func(t txn, limit int) int) (more bool, err error) {
	return s.db.Clean(ctx, func(t *records.Txn, limit int) int { return step(s.within(t), limit) })
}

func (t txn) function(name string) (*pb.Function, error) { return t.host.Function(t.Txn, name) }
