// Package keyring checks access keys for a scheduler, against a copy of the list that storage has.
//
// A new key works at once, and a revoked one stops within a second. So the copy is trusted for less than a second, and
// no key is admitted while storage is out of reach, since another scheduler may be taking revocations. The list is read
// only while keys are in use, and by one request at a time, however many callers are waiting.
package keyring

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// maxAge is how long a copy is trusted. With watchInterval, it must come to less than a second.
	maxAge = 600 * time.Millisecond
	// refreshAge is the age at which a copy in use is read again, so that steady callers never wait for storage.
	refreshAge = 200 * time.Millisecond
	// watchInterval is how often the key of a request under way is checked again.
	watchInterval = 250 * time.Millisecond
	// minPause spaces the reads that unknown keys cause.
	minPause = 20 * time.Millisecond
	// readTimeout lets callers wait through a restart of storage.
	readTimeout = 10 * time.Second
)

// ErrUnknown is the error for a secret that is no access key's, or no longer is.
var ErrUnknown = pb.Errorf(pb.ErrUnauthorized, "the key is unknown, or has been revoked; ask the cluster's operator for another")

// errCannotCheck does not give its cause, which has the cluster's addresses, because anyone may read it.
var errCannotCheck = pb.RetryElsewhere(pb.FailoverSafe, "the key cannot be checked while storage is out of reach; the request was not carried out, so a retry is safe")

// Storage sends a request to the storage tier, and returns the response.
type Storage func(context.Context, *pb.Message) *pb.Message

// Ring is a scheduler's copy of the access keys. It is safe from any goroutine.
type Ring struct {
	storage Storage
	latest  atomic.Pointer[snapshot]
	reading singleflight.Group
}

// snapshot is the keys at one moment. It never changes.
type snapshot struct {
	// asked is when it was asked for, so it has every change from before then.
	// It is by Go's own clock, which counts the time for which the process was frozen.
	asked    time.Time
	revision string
	byHash   map[string]*pb.AccessKey
}

// New returns a Ring that has yet to read anything.
func New(storage Storage) *Ring {
	r := &Ring{storage: storage}
	r.latest.Store(&snapshot{})
	return r
}

// Find returns the access key that has a secret. The caller must not change it. The error is fit for anyone to read.
func (r *Ring) Find(ctx context.Context, secret string) (*pb.AccessKey, error) {
	return r.find(ctx, pb.HashAccessKey(secret))
}

func (r *Ring) find(ctx context.Context, hash string) (*pb.AccessKey, error) {
	for began := time.Now(); ; {
		keys := r.latest.Load()
		switch key, age := keys.byHash[hash], began.Sub(keys.asked); {
		case key != nil && age < maxAge:
			if age >= refreshAge {
				r.refresh()
			}
			return key, nil
		case age <= 0: // An older copy might lack a key that has just been created.
			return nil, ErrUnknown
		}
		select {
		case read := <-r.refresh():
			if read.Err != nil {
				return nil, errCannotCheck
			}
		case <-ctx.Done():
			return nil, errCannotCheck
		}
	}
}

// refresh reads the keys in the background, unless that is under way.
func (r *Ring) refresh() <-chan singleflight.Result {
	return r.reading.DoChan("", func() (any, error) {
		last := r.latest.Load()
		time.Sleep(time.Until(last.asked.Add(minPause)))
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		defer cancel()
		next := &snapshot{asked: time.Now(), revision: last.revision, byHash: last.byHash}
		response := r.storage(ctx, &pb.Message{Body: &pb.Message_ListAccessKeys{ListAccessKeys: &pb.ListAccessKeys{KnownRevision: last.revision}}})
		if err := response.Err(); err != nil {
			return nil, err
		}
		if list := response.GetResponse().GetAccessKeys(); !list.GetUnchanged() {
			next.revision, next.byHash = list.GetRevision(), map[string]*pb.AccessKey{}
			for _, key := range list.GetKeys() {
				next.byHash[key.Sha256] = key
			}
		}
		r.latest.Store(next)
		return nil, nil
	})
}

// Watch returns a context that ends, with the cause [ErrUnknown], if a key is revoked before stop is called.
// An outage of storage does not end it, since that would cut off every request that had been admitted.
func (r *Ring) Watch(parent context.Context, key *pb.AccessKey) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	watching := time.AfterFunc(watchInterval, func() { // Most requests end sooner, and so need no goroutine.
		for ; ctx.Err() == nil; time.Sleep(watchInterval) {
			if _, err := r.find(ctx, key.Sha256); errors.Is(err, ErrUnknown) {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		watching.Stop()
		cancel(nil)
	}
}
