package monitor

import (
	"fmt"
	"math/rand/v2"

	pb "github.com/hotpin/hotpin/messages"
)

var errNoStorage = pb.Errorf(pb.ErrUnavailable, "no storage member is up, so functions cannot be changed; try again when `hotpin status` lists one")

// deploy starts a new version. The next plan pins it, and it takes over in commit.
func (c *core) deploy(spec *pb.Function, reply func(*pb.Message)) {
	err := spec.Validate()
	if err == nil {
		err = c.mayChange(spec.Name)
	}
	if err != nil {
		reply(pb.Respond(0, err))
		return
	}
	f := c.function(spec.Name)
	if f.deploying != nil {
		c.reject(f, pb.Errorf(pb.ErrCancelled, "a later deploy of %s took this one's place", f.name))
	}
	f.lastVersion++
	spec.Version, spec.DeployId = f.lastVersion, rand.Uint64()
	f.deploying, f.replyDeploy = &version{Function: spec}, reply
}

func (c *core) mayChange(name string) error {
	if !c.loaded || c.tier(pb.Storage) == nil {
		return errNoStorage
	}
	if f := c.functions[name]; f != nil && f.writing {
		return pb.Errorf(pb.ErrUnavailable, "another change to %s is being stored; try again", name)
	}
	return nil
}

// write asks storage to change a function, and keeps other changes to it away until done.
func (c *core) write(f *function, change *pb.Message, done func(error)) {
	storage := c.tier(pb.Storage)
	if storage == nil {
		done(errNoStorage)
		return
	}
	f.writing = true
	c.request(storage[0], change, func(response *pb.Message) {
		f.writing = false
		done(response.Err())
	})
}

// commit stores the version being deployed, which has loaded, and gives it the calls.
func (c *core) commit(f *function) {
	v := f.deploying
	c.write(f, &pb.Message{Body: &pb.Message_PutFunction{PutFunction: &pb.PutFunction{Function: v.Function}}}, func(err error) {
		if err != nil {
			c.reject(f, pb.AsError(fmt.Errorf("%s loaded, but storing it failed: %w", f.name, err)))
			return
		}
		f.current = v
		c.record(&pb.Event{Kind: "deploy", Function: f.name, Reason: fmt.Sprintf("version %d is stored and takes the calls", v.Version)})
		c.endDeploy(f, pb.Answer(0, &pb.GenericResponse_Function{Function: v.Function}))
	})
}

// reject ends a deploy badly. An earlier version goes on serving.
func (c *core) reject(f *function, err *pb.Error) {
	v := f.deploying
	if f.shown() == v {
		f.current, v.rejected, v.failure = v, true, err
	}
	c.record(&pb.Event{Kind: "deploy", Function: f.name, Reason: fmt.Sprintf("version %d failed: %s", v.Version, err.Headline())})
	c.endDeploy(f, pb.Respond(0, err))
}

func (c *core) endDeploy(f *function, response *pb.Message) {
	reply := f.replyDeploy
	f.deploying, f.replyDeploy = nil, nil
	c.answerChange(reply, response)
}

// answerChange lets the routes go first, so that the caller's next call sees the change.
func (c *core) answerChange(reply func(*pb.Message), response *pb.Message) {
	if c.settled() {
		c.publishRoutes()
	}
	reply(response)
	c.pruneBundles()
}

func (c *core) delete(name string, reply func(*pb.Message)) {
	f := c.functions[name]
	err := c.mayChange(name)
	if err == nil && f == nil {
		err = c.notFound(name)
	}
	if err != nil {
		reply(pb.Respond(0, err))
		return
	}
	if f.deploying != nil {
		c.reject(f, pb.Errorf(pb.ErrCancelled, "%s was deleted while it was being deployed", name))
	}
	c.write(f, &pb.Message{Body: &pb.Message_DeleteFunction{DeleteFunction: &pb.DeleteFunction{Name: name}}}, func(err error) {
		if err == nil {
			delete(c.functions, name)
			c.record(&pb.Event{Kind: "delete", Function: name, Reason: "a client asked"})
		}
		c.answerChange(reply, pb.Respond(0, err))
	})
}

func (c *core) pruneBundles() {
	storage := c.tier(pb.Storage)
	if storage == nil {
		return
	}
	prune := &pb.PruneBundles{}
	for _, f := range c.functions {
		if f.deploying != nil {
			prune.Keep = append(prune.Keep, f.deploying.Bundle)
		}
	}
	c.request(storage[0], &pb.Message{Body: &pb.Message_PruneBundles{PruneBundles: prune}}, func(response *pb.Message) {
		if err := response.Err(); err != nil {
			c.log.WithError(err).Warn("unused bundles stay until the next deploy")
		}
	})
}

// loadFunctions takes storage's word for what is deployed. It is asked whenever
// it joins, because its last incarnation may have died between a write and the ack.
func (c *core) loadFunctions(storage *memberRecord) {
	c.request(storage, &pb.Message{Body: &pb.Message_ListFunctions{ListFunctions: &pb.ListFunctions{}}}, func(response *pb.Message) {
		if err := response.Err(); err != nil {
			c.log.WithError(err).Error("cannot list the deployed functions")
			return
		}
		stored := map[string]bool{}
		for _, spec := range response.GetResponse().GetFunctions().GetFunctions() {
			stored[spec.Name] = true
			if f := c.function(spec.Name); f.current == nil || f.current.rejected || f.current.DeployId != spec.DeployId {
				f.current, f.lastVersion = &version{Function: spec}, max(f.lastVersion, spec.Version)
			}
		}
		for name, f := range c.functions {
			if !stored[name] && f.deploying == nil && !f.current.rejected {
				delete(c.functions, name)
			}
		}
		c.loaded = true
	})
}
