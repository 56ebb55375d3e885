// Package storage is the only tier that touches durable state. It keeps none of
// its own: what it acknowledges is in the engine behind it.
package storage

import (
	"context"
	"errors"
	"time"

	"github.com/hotpin/hotpin/internal/bundle"
	"github.com/hotpin/hotpin/internal/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/storage/bolt"
)

// uploadGrace protects a bundle between its upload and the monitor's hearing of the deploy.
const uploadGrace = time.Minute

// Config is a storage member's settings.
type Config struct {
	member.Config
	// Path is the store's file, which is made if it is missing.
	Path string
}

// Run serves until the member has drained or ctx ends.
func Run(ctx context.Context, config Config) (err error) {
	store, err := bolt.Open(config.Path)
	if err != nil {
		config.Network.Close()
		return err
	}
	defer func() {
		config.Network.Close() // First, because it waits for the requests in hand.
		err = errors.Join(err, store.Close())
	}()

	// Each socket's requests are carried out in order, on its own goroutine: the
	// monitor relies on a function's writes landing in the order that it sent them.
	handle := func(from *transport.Peer, m *pb.Message) {
		if response := serve(store, m); response != nil {
			from.Send(response)
		} else {
			from.Refuse(m, pb.Storage)
		}
	}
	link := member.NewLink(config.Config, config.Identity(pb.Storage), member.Tier{Handle: handle})
	if err := config.Network.Serve(config.Listener, transport.Handler{Message: handle}); err != nil {
		return err
	}
	return link.Run(ctx, func() {})
}

// serve returns the response to a request, or nil if it is not one for storage.
func serve(store *bolt.Store, m *pb.Message) *pb.Message {
	switch body := m.Body.(type) {
	case *pb.Message_PutBundle:
		if len(m.Values) != 1 {
			return pb.Respond(m.Id, pb.Errorf(pb.ErrInvalid, "a bundle is one value, not %d", len(m.Values)))
		}
		archive := m.Values[0].Data
		return pb.Respond(m.Id, store.PutBundle(bundle.Digest(archive), archive, time.Now()))
	case *pb.Message_GetBundle:
		archive, err := store.Bundle(body.GetBundle.Digest)
		if err != nil {
			return pb.Respond(m.Id, err)
		}
		return pb.Succeed(m.Id, &pb.Value{Codec: pb.Bytes, Data: archive})
	case *pb.Message_PruneBundles:
		return pb.Respond(m.Id, store.PruneBundles(body.PruneBundles.Keep, time.Now().Add(-uploadGrace)))
	case *pb.Message_PutFunction:
		return pb.Respond(m.Id, store.PutFunction(body.PutFunction.Function))
	case *pb.Message_DeleteFunction:
		return pb.Respond(m.Id, store.DeleteFunction(body.DeleteFunction.Name))
	case *pb.Message_ListFunctions:
		functions, err := store.Functions()
		if err != nil {
			return pb.Respond(m.Id, err)
		}
		return pb.Answer(m.Id, &pb.GenericResponse_Functions{Functions: &pb.FunctionList{Functions: functions}})
	}
	return nil
}
