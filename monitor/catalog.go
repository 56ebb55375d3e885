package monitor

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

var errNoStorage = pb.Errorf(pb.ErrUnavailable, "no storage member is up, so functions cannot be changed; try again when `hotpin status` lists one")

// catalog is how the leader's functions stand to the stored ones, which a restore or an unanswered write may change.
type catalog struct {
	listed         bool
	mark           string // The store's, when it was last listed.
	begun, pending int    // Writes.
}

// storage returns the member to send a request to, or nil.
func (c *core) storage() *memberRecord {
	members := c.tier(pb.Storage)
	if members == nil {
		return nil
	}
	return members[max(0, slices.IndexFunc(members, func(m *memberRecord) bool { return !m.failing }))]
}

// write asks storage to change functions, and keeps other changes to them away until done.
func (c *core) write(functions []*function, change *pb.Message, done func(response *pb.Message)) {
	storage := c.storage()
	if storage == nil {
		done(pb.Respond(0, errNoStorage))
		return
	}
	for _, f := range functions {
		f.writing = true
	}
	c.catalog.begun++
	c.catalog.pending++
	change.NoteSending(false)
	c.request(storage, change, func(response *pb.Message) {
		for _, f := range functions {
			f.writing = false
		}
		c.catalog.pending--
		if !slices.Contains(c.members, storage) && c.storage() != nil {
			change.NoteSending(true) // So that the first, if its member was only frozen, cannot undo a later change.
			c.write(functions, change, done)
		} else {
			done(response)
		}
	})
}

// followCatalog lists the stored functions if they have changed.
func (c *core) followCatalog(storage *memberRecord, mark string) {
	before := c.catalog
	if (before.listed && before.mark == mark) || before.pending > 0 || awaits(c, storage, (*pb.Message).GetListFunctions) {
		return
	}
	c.request(storage, &pb.Message{Body: &pb.Message_ListFunctions{ListFunctions: &pb.ListFunctions{WithExperiences: !before.listed}}}, func(response *pb.Message) {
		if err := response.Err(); err != nil {
			c.log.WithError(err).Error("cannot list the deployed functions")
		} else if c.catalog == before { // Otherwise the list may be out of date, and the next renewal brings another.
			c.takeFunctions(response.GetResponse().GetFunctions())
			c.catalog.listed, c.catalog.mark = true, mark
		}
	})
}

func (c *core) takeFunctions(list *pb.FunctionList) {
	stored := map[string]bool{}
	for _, spec := range list.GetFunctions() {
		stored[spec.Name] = true
		if f := c.function(spec.Name); f.storedID() != spec.DeployId {
			f.current, f.lastVersion = newVersion(spec), max(f.lastVersion, spec.Version)
			f.rouse()
			if stored := list.Experiences[f.name]; stored != nil {
				f.learned = policy.Restore(stored, c.now)
			}
		}
	}
	for name, f := range c.functions {
		switch {
		case stored[name] || f.storedID() == 0:
		case f.deploying != nil:
			f.current = nil
		default:
			c.removeFunction(name)
		}
	}
}

func (c *core) pruneBundles() {
	storage := c.storage()
	if storage == nil {
		return
	}
	prune := &pb.PruneBundles{}
	for _, f := range c.functions {
		if f.deploying != nil {
			prune.Keep = append(prune.Keep, f.deploying.Bundle)
		}
	}
	c.request(storage, &pb.Message{Body: &pb.Message_PruneBundles{PruneBundles: prune}}, func(response *pb.Message) {
		if err := response.Err(); err != nil {
			c.log.WithError(err).Warn("unused bundles stay until the next deploy")
		}
	})
}
