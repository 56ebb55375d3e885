package monitor

import (
	"fmt"
	"math/rand/v2"

	pb "github.com/hotpin/hotpin/messages"
)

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
	f.deploying, f.replyChange = &version{Function: spec}, reply
}

func (c *core) mayChange(name string) error {
	if c.storage() == nil {
		return errNoStorage
	}
	if f := c.functions[name]; f != nil && f.writing {
		return pb.Errorf(pb.ErrUnavailable, "another change to %s is being stored; try again", name)
	}
	return nil
}

// commit stores the version being deployed, which has loaded, and gives it the calls.
func (c *core) commit(f *function) {
	v := f.deploying
	put := &pb.PutFunction{Function: v.Function, Replaces: f.storedID()}
	c.write(f, &pb.Message{Body: &pb.Message_PutFunction{PutFunction: put}}, func(err error) {
		if err != nil {
			c.reject(f, pb.AsError(fmt.Errorf("%s loaded, but storing it failed: %w", f.name, err)))
			return
		}
		f.current = v
		c.record(&pb.Event{Kind: "deploy", Function: f.name, Reason: fmt.Sprintf("version %d is stored and takes the calls", v.Version)})
		c.endChange(f, pb.Answer(0, &pb.GenericResponse_Function{Function: v.Function}))
	})
}

// reject ends a deploy badly. An earlier version goes on serving.
func (c *core) reject(f *function, err *pb.Error) {
	v := f.deploying
	if f.shown() == v {
		f.current, v.rejected, v.failure = v, true, err
	}
	c.record(&pb.Event{Kind: "deploy", Function: f.name, Reason: fmt.Sprintf("version %d failed: %s", v.Version, err.Headline())})
	c.endChange(f, pb.Respond(0, err))
}

// endChange answers a deploy or a delete. The routes go first, so that the caller's next call sees the change.
func (c *core) endChange(f *function, response *pb.Message) {
	reply := f.replyChange
	f.deploying, f.replyChange = nil, nil
	c.publishRoutes()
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
	f.replyChange = reply
	c.write(f, &pb.Message{Body: &pb.Message_DeleteFunction{DeleteFunction: &pb.DeleteFunction{Name: name, DeployId: f.storedID()}}}, func(err error) {
		if err == nil {
			delete(c.functions, name)
			c.record(&pb.Event{Kind: "delete", Function: name, Reason: "a client asked"})
		}
		c.endChange(f, pb.Respond(0, err))
	})
}
