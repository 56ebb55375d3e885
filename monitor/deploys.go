package monitor

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

// deployment is new versions that take over together, once each has loaded, or not at all.
type deployment struct {
	versions []*version
	sending  *pb.Sending
	reply    func(*pb.Message)
}

func (d *deployment) loaded() bool {
	return !slices.ContainsFunc(d.versions, func(v *version) bool { return !v.loaded })
}

// deploy starts new versions. The next plan pins them, and they take over in commit.
func (c *core) deploy(request *pb.Deploy, sending *pb.Sending, reply func(*pb.Message)) {
	if err := c.mayDeploy(request); err != nil {
		reply(pb.Respond(0, err))
		return
	}
	for _, spec := range request.Functions {
		if f := c.functions[spec.Name]; f != nil && f.deploying != nil {
			c.reject(f, pb.Errorf(pb.ErrCancelled, "a later deploy of %s took this one's place", f.name))
		}
	}
	d := &deployment{sending: sending, reply: reply}
	for _, spec := range request.Functions {
		f := c.function(spec.Name)
		f.lastVersion++
		spec.Version, spec.DeployId, spec.Previous = f.lastVersion, rand.Uint64(), f.replacedBy(spec, sending)
		f.rouse()
		f.deploying = newVersion(spec)
		f.deploying.deployment, f.deploying.loaded = d, spec.Dag != nil
		d.versions = append(d.versions, f.deploying)
	}
}

// replacedBy returns the version that a rollback of a new one would return to, if any.
func (f *function) replacedBy(next *pb.Function, sending *pb.Sending) *pb.Function {
	switch {
	case f.storedID() == 0:
		return nil
	case sending.GetRepeat() && proto.Equal(asSent(f.current.Function), asSent(next)): // An earlier leader may have stored this very deploy.
		return f.current.Previous
	}
	previous := proto.CloneOf(f.current.Function)
	previous.Previous = nil
	return previous
}

// asSent returns a version without what the monitor adds to it.
func asSent(spec *pb.Function) *pb.Function {
	sent := proto.CloneOf(spec)
	sent.Version, sent.DeployId, sent.Previous = 0, 0, nil
	return sent
}

func (c *core) rollback(request *pb.Rollback, reply func(*pb.Message)) {
	name := request.Name
	switch f := c.functions[name]; {
	case f == nil:
		reply(pb.Respond(0, c.notFound(name)))
	case f.storedID() == 0 || f.current.Previous == nil:
		reply(pb.Respond(0, pb.Errorf(pb.ErrConflict, "%s has no earlier version to return to; deploy the code that you want", name)))
	case f.current.Version != request.Version:
		reply(pb.Respond(0, pb.Errorf(pb.ErrConflict, "%s went from version %d to %d meanwhile, perhaps by this rollback; see `hotpin events`", name, request.Version, f.current.Version)))
	default:
		previous := f.current.Previous
		c.deploy(&pb.Deploy{Functions: []*pb.Function{proto.CloneOf(previous)}}, nil, func(response *pb.Message) {
			if deployed := response.GetResponse().GetDeployed(); deployed != nil {
				deployed.Notes = append(deployed.Notes, fmt.Sprintf("version %d of %s is version %d again", deployed.Functions[0].Version, name, previous.Version))
			}
			reply(response)
		})
	}
}

func (c *core) mayDeploy(request *pb.Deploy) error {
	if err := request.Validate(); err != nil {
		return err
	}
	for _, spec := range request.Functions {
		if err := c.mayChange(spec.Name); err != nil {
			return err
		}
	}
	return c.checkSteps(request.Functions)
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

// commit stores a deployment's versions, which have loaded, and gives them the calls.
func (c *core) commit(d *deployment) {
	put := &pb.PutFunctions{Replaces: map[string]uint64{}}
	var functions []*function
	for _, v := range d.versions {
		f := c.functions[v.Name]
		functions, put.Functions, put.Replaces[v.Name] = append(functions, f), append(put.Functions, v.Function), f.storedID()
	}
	c.write(functions, &pb.Message{Sending: d.sending, Body: &pb.Message_PutFunctions{PutFunctions: put}}, func(stored *pb.Message) {
		if err := stored.Err(); err != nil {
			c.reject(functions[0], pb.AsError(fmt.Errorf("%s loaded, but storing it failed: %w", functions[0].name, err)))
			return
		}
		deployed := &pb.Deployed{}
		for _, f := range functions {
			v := f.deploying
			if v.displaced > 0 && f.current != nil {
				deployed.Notes = append(deployed.Notes, fmt.Sprintf(
					"there was no room for both versions of %s, so a replica of version %d was unpinned first, and calls that it would have taken were held", f.name, f.current.Version))
			}
			deployed.Notes = append(deployed.Notes, optionChanges(v.Function)...)
			deployed.Warnings = append(deployed.Warnings, c.warnings(v)...)
			f.current, f.deploying, v.deployment = v, nil, nil
			f.learned.Stir(c.now)
			c.noteLearning(f)
			deployed.Functions = append(deployed.Functions, v.public)
			c.record(&pb.Event{Kind: "deploy", Function: f.name, Reason: fmt.Sprintf("version %d is stored and takes the calls", v.Version)})
		}
		c.endChange(d.reply, pb.Answer(0, &pb.GenericResponse_Deployed{Deployed: deployed}))
	})
}

// reject ends the deployment that a function is in. Earlier versions go on serving.
func (c *core) reject(culprit *function, failure *pb.Error) {
	d, told := culprit.deploying.deployment, proto.CloneOf(failure)
	c.record(&pb.Event{Kind: "deploy", Function: culprit.name, Reason: fmt.Sprintf("version %d failed: %s", culprit.deploying.Version, failure.Headline())})
	for _, v := range d.versions {
		f := c.functions[v.Name]
		f.deploying = nil
		switch {
		case f.storedID() != 0 && v.displaced > 0:
			for range v.displaced {
				f.current.owe(fmt.Sprintf("restoring the replica that made room for version %d, which failed", v.Version), c.now)
			}
			told.Message += fmt.Sprintf("\nThere was no room for both versions of %s, so version %d was unpinned for this one. It is being started again.", f.name, f.current.Version)
		case f.storedID() != 0:
		case f == culprit:
			f.current, v.rejected, v.failure = v, true, failure
		case f.current == nil:
			c.removeFunction(f.name)
		}
	}
	if len(d.versions) > 1 {
		told.Message += fmt.Sprintf("\nNone of the %d was deployed.", len(d.versions))
	}
	c.endChange(d.reply, pb.Respond(0, told))
}

// endChange answers a deploy or a delete. The routes go first, so that the caller's next call sees the change.
func (c *core) endChange(reply func(*pb.Message), response *pb.Message) {
	c.publishRoutes(c.awakeFunctions())
	reply(response)
	c.pruneBundles()
}

func (c *core) delete(name, reason string, sending *pb.Sending, reply func(*pb.Message)) {
	f := c.functions[name]
	if f == nil && sending.GetRepeat() { // An earlier leader may have deleted it, and gone before it could say so.
		reply(pb.Succeed(0))
		return
	}
	err := c.mayChange(name)
	if err == nil && f == nil {
		err = c.notFound(name)
	} else if dag := c.callers(nil)[name]; err == nil && dag != "" {
		err = pb.Errorf(pb.ErrConflict, "%s is a step of %s; delete that first, or deploy it without this step", name, dag)
	}
	if err != nil {
		reply(pb.Respond(0, err))
		return
	}
	if f.deploying != nil {
		c.reject(f, pb.Errorf(pb.ErrCancelled, "%s was deleted while it was being deployed", name))
	}
	change := &pb.Message_DeleteFunction{DeleteFunction: &pb.DeleteFunction{Name: name, DeployId: f.storedID()}}
	c.write([]*function{f}, &pb.Message{Sending: sending, Body: change}, func(stored *pb.Message) {
		if err := stored.Err(); err != nil {
			c.endChange(reply, pb.Respond(0, err))
			return
		}
		c.removeFunction(name)
		for _, executor := range c.tier(pb.Executor) { // Which may have a template of it.
			c.tell(executor, &pb.Message{Body: change})
		}
		jobs := stored.GetResponse().GetJobsChanged()
		if jobs.GetChanged() > 0 {
			reason += fmt.Sprintf("; waiting jobs cancelled: %d", jobs.Changed)
		}
		c.record(&pb.Event{Kind: "delete", Function: name, Reason: reason})
		c.endChange(reply, pb.Answer(0, &pb.GenericResponse_JobsChanged{JobsChanged: cmp.Or(jobs, &pb.JobsChanged{})}))
	})
}
