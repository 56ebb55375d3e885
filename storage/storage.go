// Package storage is the only tier that touches durable state. It keeps none of
// its own: what it acknowledges is in the engine behind it.
package storage

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cluster/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/resend"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/storage/state"
)

const (
	// requestTimeout is how long the engine has for a request.
	requestTimeout = 30 * time.Second
	// quickTimeout is for a request that has no payload, and that its sender repeats soon anyway.
	quickTimeout = 3 * time.Second
	// uploadGrace keeps a new bundle from being pruned before the leader hears of its deploy.
	uploadGrace = time.Minute
)

// Config is a storage member's settings.
type Config struct {
	member.Config
	Store state.Location
	// Opened, if set, is called once the store is open. An upgrade of its format can put that off for minutes.
	Opened func() error
}

type storage struct {
	log     logrus.FieldLogger
	ctx     context.Context // Bounds every request.
	store   *state.Store
	link    *member.Link
	meter   meter
	health  atomic.Pointer[state.Health]
	serving sync.WaitGroup
}

// Run serves until the member has drained or ctx ends.
func Run(ctx context.Context, config Config) (err error) {
	config.Network.PassHandles()
	requests, cutOff := context.WithCancel(ctx)
	defer cutOff()
	s := &storage{log: config.Log, ctx: requests}
	if s.store, err = open(ctx, config); s.store == nil {
		config.Network.Close()
		return err
	}
	background, stop := context.WithCancel(ctx)
	s.serving.Go(func() { s.store.Maintain(background, config.Log) })
	s.serving.Go(func() { s.watchHealth(background) })
	defer func() {
		stop()
		config.Network.Close() // The requests that this cuts off are safe to repeat, and their senders will repeat them.
		cutOff()
		s.serving.Wait()
		err = errors.Join(err, s.store.Close())
	}()
	config.Log.WithField("store", s.store).Info("store opened")
	config.Warnings = append(config.Warnings, s.store.Risks(ctx)...)
	s.link = member.NewLink(config.Config, member.Tier{Tier: pb.Storage, Report: s.report, Handle: s.handle, Departed: s.departed, Measure: s.measure})
	if err := s.link.Serve(transport.Handler{Message: s.handle}); err != nil {
		return err
	}
	return s.link.Run(ctx, func() {})
}

// open returns neither a store nor an error if the member is asked to stop first. The next member to open the store goes on with its upgrade.
func open(ctx context.Context, config Config) (*state.Store, error) {
	opening, cancel := config.Drain.UntilAsked(ctx)
	defer cancel()
	store, err := state.Open(opening, config.Store, config.Log)
	switch {
	case err != nil && opening.Err() != nil:
		config.Log.WithError(err).Info("stopped while opening the store")
		return nil, nil
	case err == nil && config.Opened != nil:
		if err := config.Opened(); err != nil {
			return nil, errors.Join(err, store.Close())
		}
	}
	return store, err
}

// handle serves requests side by side, so that a large bundle never holds up the lease.
func (s *storage) handle(from *transport.Peer, m *pb.Message) {
	s.serving.Go(func() {
		defer bulk.Release(m.Values)
		began := time.Now()
		response, err := s.serveOnceLoaded(m)
		s.meter.note(time.Since(began), err)
		switch {
		case err != nil:
			from.Send(pb.Respond(m.Id, err))
		case response == nil:
			from.Refuse(m, pb.Storage)
		default:
			response.Id = m.Id
			from.Send(response)
		}
	})
}

// serveOnceLoaded reads a request's large values into memory, unless they are streamed into the blob store, and then serves it.
func (s *storage) serveOnceLoaded(m *pb.Message) (*pb.Message, error) {
	if !streamsValues(m) && bulk.HasHandle(m.Values) {
		values, err := bulk.Load(s.ctx, m.Values)
		if err != nil {
			return nil, pb.CutOff(err, pb.FailoverSafe)
		}
		m.Values = values
	}
	return s.serveDespiteFreeze(m)
}

func streamsValues(m *pb.Message) bool {
	return m.GetPutBlobs() != nil || m.GetPut() != nil || m.GetSubmit() != nil || m.GetEndJob() != nil
}

// contextOf bounds a request's time. One that moves blobs has no deadline: each of its
// transactions has one, and a transfer ends when its connection falls silent.
func (s *storage) contextOf(m *pb.Message) (context.Context, context.CancelFunc) {
	switch {
	case m.GetTakeLease() != nil, m.GetGetMembership() != nil:
		return context.WithTimeout(s.ctx, quickTimeout)
	case streamsValues(m), pb.KindOf(m).ListsBlobs, m.GetPutBundle() != nil, m.GetExport() != nil, m.GetImport() != nil, m.GetCheckStore() != nil:
		return context.WithCancel(s.ctx)
	}
	return context.WithTimeout(s.ctx, requestTimeout)
}

// serveDespiteFreeze repeats a request that failed while the process was frozen, since an engine's timeouts count that time.
func (s *storage) serveDespiteFreeze(m *pb.Message) (*pb.Message, error) {
	ctx, cancel := s.contextOf(m)
	defer cancel()
	frozen := awake.Frozen()
	response, err := s.serve(ctx, m)
	if err == nil || awake.Frozen() == frozen || m.GetClaimJobs() != nil { // A scheduler claims again anyway, if it is still there.
		return response, err
	}
	resend.Start(m).Again(resend.Unanswered) // This marks m as a repeat, since the attempt that failed may have taken effect.
	return s.serveDespiteFreeze(m)
}

// departed acknowledges a scheduler's departure only once its claims are released, so a failure is tried again.
func (s *storage) departed(departure *pb.Departure, acknowledge func()) {
	if departure.GetMember().GetTier() != pb.Scheduler {
		acknowledge()
		return
	}
	s.serving.Go(func() {
		// The release goes on through a forced stop. Otherwise the next leader would find the claims, and take the scheduler for lost.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), quickTimeout)
		defer cancel()
		released, err := s.store.Jobs.Release(ctx, departure)
		if err != nil {
			s.log.WithError(err).Warn("cannot release a departed scheduler's claims yet")
			return
		}
		s.log.WithFields(logrus.Fields{"departed": departure.Member.Name, "jobs": released}).Info("claims released")
		acknowledge()
	})
}
