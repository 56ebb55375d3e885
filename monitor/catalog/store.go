package catalog

import (
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/resend"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/membership"
)

const (
	// pruneInterval is the longest time between prunings. The one that follows a change spares a bundle that was put just before it.
	pruneInterval = 2 * time.Minute
	// busyInterval spaces listings and prunings while changes keep coming, since each reads every stored function.
	busyInterval = 5 * time.Second
)

var errNoStorage = pb.Errorf(pb.ErrUnavailable, "no storage member is up, so functions cannot be changed; try again when `hotpin status` lists one")

// syncState tells whether the catalog still matches the stored functions, which a restore or an unanswered write may have changed.
type syncState struct {
	listed        bool
	mark          string // The store's mark, which changes whenever its functions do, as of their last listing.
	writesBegun   int
	writesPending int
}

// pace tells when [Catalog.Sync] last did its work.
type pace struct {
	listedAt, prunedAt time.Time
	writesSeen         int  // How many writes had begun at the last Sync.
	changed            bool // True if a deploy or a delete has ended since the last pruning.
}

// Listed reports whether the catalog has had the list of stored functions.
func (c *Catalog) Listed() bool { return c.sync.listed }

// Sync lists the stored functions again if the store's mark shows that they have changed. It also prunes the bundles after a change, and now and then.
func (c *Catalog) Sync(storage *membership.Member, mark string) {
	now, before := c.now(), c.sync
	busy := before.writesBegun != c.pace.writesSeen
	c.pace.writesSeen = before.writesBegun
	if age := now.Sub(c.pace.prunedAt); age >= pruneInterval || (c.pace.changed && (!busy || age >= busyInterval)) {
		c.pruneBundles()
	}
	if (before.listed && before.mark == mark) || before.writesPending > 0 || (busy && now.Sub(c.pace.listedAt) < busyInterval) {
		return
	}
	c.pace.listedAt = now
	storage.Poll(&pb.Message{Body: &pb.Message_ListFunctions{ListFunctions: &pb.ListFunctions{WithProfiles: !before.listed}}}, func(response *pb.Message) {
		if err := response.Err(); err != nil {
			c.log.WithError(err).Error("cannot list the deployed functions")
		} else if c.sync == before { // Otherwise the list may be out of date, and the lease's next renewal brings another.
			c.replaceStored(response.GetResponse().GetFunctions())
			c.replaceSecrets(response.GetResponse().GetFunctions().GetSecrets())
			c.sync.listed, c.sync.mark = true, mark
		}
	})
}

func (c *Catalog) replaceStored(list *pb.FunctionList) {
	stored := map[string]bool{}
	for _, spec := range list.GetFunctions() {
		stored[spec.Name] = true
		if f := c.getOrAdd(spec.Name); f.storedID() != spec.RecordID() {
			c.adopt(f, spec)
			if learned := list.Profiles[f.Name]; learned != nil {
				f.learned = *policy.Restore(learned, c.now())
			}
		}
	}
	for _, f := range slices.Clone(c.sorted) {
		switch {
		case stored[f.Name] || f.Stored() == nil:
		case f.deploying != nil:
			f.current, f.canary = nil, nil
		default:
			c.remove(f)
		}
	}
}

// adopt gives a function the versions in its stored record.
func (c *Catalog) adopt(f *Function, record *pb.Function) {
	canary := record.Canary
	f.lastVersion = max(f.lastVersion, record.LastVersion)
	record.Canary, record.LastVersion = nil, 0
	if stored := f.Stored(); stored == nil || stored.Spec.DeployId != record.DeployId {
		f.current = c.newVersion(f, record, Serving)
	}
	if f.canary = nil; canary != nil {
		f.canary = c.newVersion(f, canary, Serving)
		f.canary.learned.MarkActive(c.now()) // What an earlier leader learned of it is not stored.
	}
	f.MarkDirty()
}

// write sends storage a change to some functions. Other changes to them are refused until done is called.
func (c *Catalog) write(functions []*Function, change *pb.Message, done func(response *pb.Message)) {
	storage := c.members.Storage()
	if storage == nil {
		done(pb.Respond(0, errNoStorage))
		return
	}
	for _, f := range functions {
		f.writing = true
	}
	c.sync.writesBegun++
	c.sync.writesPending++
	attempts := resend.Start(change)
	var answered func(*pb.Message)
	answered = func(response *pb.Message) {
		if next := c.members.Storage(); storage.Gone() && next != nil && attempts.Again(resend.Lost) {
			storage = next
			storage.Request(change, answered)
			return
		}
		for _, f := range functions {
			f.writing = false
		}
		if c.sync.writesPending--; response.Err() != nil { // The store may differ from the catalog, so the next listing is not put off.
			c.pace.listedAt = time.Time{}
		}
		done(response)
	}
	storage.Request(change, answered)
}

// PersistToken has storage record a request's idempotency token, by sending it a change of nothing.
func (c *Catalog) PersistToken(token *pb.Sending, done func()) {
	c.write(nil, &pb.Message{Sending: token, Body: &pb.Message_PutFunctions{PutFunctions: &pb.PutFunctions{}}}, func(*pb.Message) { done() })
}

// pruneBundles has storage delete the bundles that no stored version uses, except those of deploys under way.
func (c *Catalog) pruneBundles() {
	storage := c.members.Storage()
	if storage == nil {
		return
	}
	c.pace.prunedAt, c.pace.changed = c.now(), false
	prune := &pb.PruneBundles{}
	for _, f := range c.sorted {
		if f.deploying != nil {
			prune.Keep = append(prune.Keep, f.deploying.Spec.Bundle)
		}
	}
	storage.Request(&pb.Message{Body: &pb.Message_PruneBundles{PruneBundles: prune}}, func(response *pb.Message) {
		if err := response.Err(); err != nil {
			c.log.WithError(err).Warn("cannot prune the unused bundles yet")
		}
	})
}
