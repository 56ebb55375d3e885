package caller

import (
	"context"
	"iter"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Store is the cluster's key-value store. A value is encoded as an argument is,
// and is on disk when it has been set. The last write wins.
type Store struct{ c *Caller }

// Store returns the cluster's store.
func (c *Caller) Store() Store { return Store{c} }

// Set stores a value for ttl, or if that is zero for ever.
func (s Store) Set(ctx context.Context, key string, value any, ttl time.Duration) error {
	_, err := s.put(ctx, key, value, ttl)
	return err
}

// Put stores an object: a value that never changes, so that nodes keep copies and
// calls are routed to them. It lasts until its key is deleted, or for ttl, or if
// that is zero for [pb.DefaultObjectTTL].
func (s Store) Put(ctx context.Context, value any, ttl time.Duration) (pb.Reference, error) {
	return s.put(ctx, pb.NewObjectKey(), value, ttl)
}

func (s Store) put(ctx context.Context, key string, value any, ttl time.Duration) (pb.Reference, error) {
	values, err := s.c.encode("the value", value)
	if err != nil {
		return pb.Reference{}, err
	}
	put := &pb.Put{Key: key, Ttl: durationOrUnset(ttl)}
	_, err = s.c.link.Request(ctx, &pb.Message{Values: values, Body: &pb.Message_Put{Put: put}})
	return pb.Reference{Key: key, Size: pb.PayloadSize(values)}, err
}

// Get returns what a key holds, or [pb.ErrNotFound].
func (s Store) Get(ctx context.Context, key string) (Result, error) {
	return ResultOf(s.c.link.Request(ctx, &pb.Message{Body: &pb.Message_Get{Get: &pb.Get{Key: key}}}))
}

// Delete removes a key, if it is there.
func (s Store) Delete(ctx context.Context, key string) error {
	_, err := s.c.link.Request(ctx, &pb.Message{Body: &pb.Message_Delete{Delete: &pb.Delete{Key: key}}})
	return err
}

// Keys yields the keys that begin with a prefix, in order and without those of objects. An error is the last.
func (s Store) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for cursor, more := "", true; more; more = cursor != "" {
			response, err := s.c.link.Request(ctx, &pb.Message{Body: &pb.Message_ListKeys{ListKeys: &pb.ListKeys{Prefix: prefix, Cursor: cursor}}})
			if err != nil {
				yield("", err)
				return
			}
			page := response.GetResponse().GetKeys()
			for _, key := range page.GetKeys() {
				if !yield(key, nil) {
					return
				}
			}
			cursor = page.GetCursor()
		}
	}
}
