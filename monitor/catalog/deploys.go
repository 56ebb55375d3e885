package catalog

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/internal/cluster/idempotency"
	pb "github.com/hotpin/hotpin/messages"
)

// spareLoads is how many versions of a deployment may ask for threads that the cluster does not have. Pools can then add nodes for them.
const spareLoads = 16

// Cluster is what a deployer needs from the rest of the leader.
type Cluster interface {
	// PublishRoutes tells the schedulers at once what has changed.
	PublishRoutes()
	// Warnings returns what is probably a mistake in a version that has loaded.
	Warnings(*Version) []string
}

// Deployer deploys, promotes, rolls back and deletes the functions of a catalog.
type Deployer struct {
	catalog        *Catalog
	cluster        Cluster
	record         func(*pb.Event)
	holdsCheckedAt time.Time
}

// NewDeployer returns the deployer of a catalog.
func NewDeployer(c *Catalog, cluster Cluster, record func(*pb.Event)) *Deployer {
	return &Deployer{catalog: c, cluster: cluster, record: record}
}

// deployment is a set of new versions that take over together once each has loaded, or not at all.
type deployment struct {
	versions []*Version
	waiting  []*Version // Those that are [Waiting], in the order in which they will load.
	loading  int        // How many are [Loading].
	token    *pb.Sending
	reply    func(*pb.Message)
}

func (d *deployment) loaded() bool { return d.loading == 0 && len(d.waiting) == 0 }

// awaitsStorage reports whether a change to one of the functions is being stored, such as the withdrawal of a canary.
func (d *deployment) awaitsStorage() bool {
	return slices.ContainsFunc(d.versions, func(v *Version) bool { return v.function.writing })
}

// beginLoads lets versions load, until so many are loading.
func (d *deployment) beginLoads(most int) {
	for ; d.loading < most && len(d.waiting) > 0; d.waiting = d.waiting[1:] {
		d.waiting[0].phase = Loading
		d.waiting[0].function.MarkDirty()
		d.loading++
	}
}

// Deploy adds new versions. Plans pin them, and they take over in [Deployer.Advance].
func (d *Deployer) Deploy(request *pb.Deploy, token *pb.Sending, reply func(*pb.Message)) {
	for _, spec := range request.Functions {
		clearMonitorFields(spec)
	}
	d.deploy(request, token, reply)
}

func (d *Deployer) deploy(request *pb.Deploy, token *pb.Sending, reply func(*pb.Message)) {
	if err := d.checkDeploy(request); err != nil {
		reply(pb.Respond(0, err))
		return
	}
	for _, spec := range request.Functions {
		if f := d.catalog.Get(spec.Name); f != nil && f.deploying != nil {
			d.reject(f.deploying, pb.Errorf(pb.ErrCancelled, "a later deploy of %s took this one's place", f.Name))
		}
	}
	rollout := &deployment{token: token, reply: reply}
	for _, spec := range request.Functions {
		f := d.catalog.getOrAdd(spec.Name)
		spec.SetEarlier(historyOf(spec, f.Stored(), token))
		spec.Version, spec.DeployId, spec.Deployed = f.lastVersion+1, rand.Uint64(), timestamppb.New(d.catalog.now())
		f.deploying = d.catalog.newVersion(f, spec, Waiting)
		f.deploying.deployment, rollout.versions = rollout, append(rollout.versions, f.deploying)
		if spec.Dag != nil { // A DAG has no replicas to wait for.
			f.deploying.phase = Loaded
		} else {
			rollout.waiting = append(rollout.waiting, f.deploying)
		}
	}
}

func (d *Deployer) checkDeploy(request *pb.Deploy) error {
	if err := request.Validate(); err != nil {
		return err
	}
	for _, spec := range request.Functions {
		if err := cmp.Or(d.checkChange(spec.Name), d.catalog.checkCanary(spec)); err != nil {
			return err
		}
	}
	return cmp.Or(d.catalog.checkSteps(request.Functions), d.catalog.checkMethodsStay(request.Functions), d.catalog.checkSecrets(request.Functions))
}

func (d *Deployer) checkChange(name string) error {
	if d.catalog.members.Storage() == nil {
		return errNoStorage
	}
	if f := d.catalog.Get(name); f != nil && f.writing {
		return pb.Errorf(pb.ErrUnavailable, "another change to %s is being stored; try again", name)
	}
	return nil
}

// Advance moves the deployments of these functions on. It stores each whose versions have all loaded, and those
// versions then take the calls. Of any other it lets a few more versions load than the cluster has threads.
// The rest could only wait for a thread, and every plan would have to look at them.
func (d *Deployer) Advance(functions []*Function, threads int) {
	for _, f := range functions {
		switch v := f.deploying; {
		case v == nil || f.writing:
		case !v.deployment.loaded():
			v.deployment.beginLoads(threads + spareLoads)
		case !v.deployment.awaitsStorage():
			d.commit(v.deployment)
		}
	}
}

func (d *Deployer) commit(rollout *deployment) {
	put := &pb.PutFunctions{Replaces: map[string]uint64{}}
	var functions []*Function
	for _, v := range rollout.versions {
		if err := d.catalog.checkCanary(v.Spec); err != nil { // The store may have been replaced meanwhile.
			d.reject(v, pb.AsError(err))
			return
		}
		f := v.function
		functions, put.Functions, put.Replaces[f.Name] = append(functions, f), append(put.Functions, v.record()), f.storedID()
	}
	d.catalog.write(functions, &pb.Message{Sending: rollout.token, Body: &pb.Message_PutFunctions{PutFunctions: put}}, func(stored *pb.Message) {
		if err := stored.Err(); err != nil {
			d.reject(rollout.versions[0], pb.AsError(fmt.Errorf("%s loaded, but storing it failed: %w", functions[0].Name, err)))
			return
		}
		deployed := &pb.Deployed{}
		for _, v := range rollout.versions {
			f := v.function
			if v.Displaced > 0 && f.current != nil {
				deployed.Notes = append(deployed.Notes, fmt.Sprintf(
					"there was no room for both versions of %s, so a replica of version %d was unpinned first, and calls that it would have taken were held", f.Name, f.current.Spec.Version))
			}
			deployed.Notes = append(deployed.Notes, optionChanges(v.Spec)...)
			if v.Spec.CopyOf != 0 {
				deployed.Notes = append(deployed.Notes, fmt.Sprintf("version %d of %s is version %d again", v.Spec.Version, f.Name, v.Spec.CopyOf))
			}
			deployed.Warnings = append(deployed.Warnings, d.cluster.Warnings(v)...)
			deployed.Functions = append(deployed.Functions, v.Public)
			if f.canary != nil && !f.promoting() {
				deployed.Notes = append(deployed.Notes, fmt.Sprintf("version %d of %s was a canary, and has been replaced", f.canary.Spec.Version, f.Name))
			}
			v.takeOver()
			v.learned.MarkActive(d.catalog.now())
			d.catalog.markUnsaved(f)
			takes := "the calls"
			if v.Spec.IsCanary() {
				takes = pb.FormatShare(v.Spec.CanaryShare) + " of the calls, as a canary"
			}
			d.record(&pb.Event{Kind: "deploy", Function: f.Name, Reason: fmt.Sprintf("version %d is stored and takes %s", v.Spec.Version, takes)})
		}
		d.finish(rollout.reply, pb.Answer(0, &pb.GenericResponse_Deployed{Deployed: deployed}))
	})
}

// TryReject fails the deployment that a version is in, and reports whether it did.
// It does nothing if the version is not being rolled out, or is already being stored.
func (d *Deployer) TryReject(v *Version, failure *pb.Error) bool {
	if !v.RollingOut() || v.function.writing {
		return false
	}
	d.reject(v, failure)
	return true
}

// reject fails the whole deployment that one version is in. The versions before go on serving.
func (d *Deployer) reject(culprit *Version, failure *pb.Error) {
	rollout, told := culprit.deployment, proto.CloneOf(failure)
	d.record(&pb.Event{Kind: "deploy", Function: culprit.Spec.Name, Reason: fmt.Sprintf("version %d failed: %s", culprit.Spec.Version, failure.Headline())})
	for _, v := range rollout.versions {
		v.reject(failure)
		f := v.function
		switch old := f.Stored(); {
		case old != nil && v.Displaced > 0:
			for range v.Displaced {
				old.Scaler.Replacements.Add(fmt.Sprintf("restoring the replica that made room for version %d, which failed", v.Spec.Version), d.catalog.now())
			}
			told.Message += fmt.Sprintf("\nThere was no room for both versions of %s, so version %d was unpinned for this one. It is being started again.", f.Name, old.Spec.Version)
		case old != nil:
		case v == culprit:
			f.current = v
		case f.current == nil:
			d.catalog.remove(f)
		}
	}
	if len(rollout.versions) > 1 {
		told.Message += fmt.Sprintf("\nNone of the %d was deployed.", len(rollout.versions))
	}
	d.finish(rollout.reply, pb.Respond(0, told))
}

// finish answers a deploy or a delete. The routes go first, so that the caller's next call sees the change.
func (d *Deployer) finish(reply func(*pb.Message), response *pb.Message) {
	d.cluster.PublishRoutes()
	reply(response)
	d.catalog.pace.changed = true
}

// Delete removes a function, for a reason that goes in the event.
func (d *Deployer) Delete(name, reason string, token *pb.Sending, reply func(*pb.Message)) {
	f := d.catalog.Get(name)
	if f == nil && idempotency.MayBeDone(token) { // An earlier leader may have deleted it, and gone before it could say so.
		reply(pb.Succeed(0))
		return
	}
	err := d.checkChange(name)
	if err == nil && f == nil {
		err = d.catalog.NotFound(name)
	} else if dag := d.catalog.callingDags(nil)[name]; err == nil && dag != "" {
		err = pb.Errorf(pb.ErrConflict, "%s is a step of %s; delete that first, or deploy it without this step", name, dag)
	}
	if err != nil {
		reply(pb.Respond(0, err))
		return
	}
	if f.deploying != nil {
		d.reject(f.deploying, pb.Errorf(pb.ErrCancelled, "%s was deleted while it was being deployed", name))
	}
	change := &pb.Message_DeleteFunction{DeleteFunction: &pb.DeleteFunction{Name: name, DeployId: f.storedID()}}
	d.catalog.write([]*Function{f}, &pb.Message{Sending: token, Body: change}, func(stored *pb.Message) {
		if err := stored.Err(); err != nil {
			d.finish(reply, pb.Respond(0, err))
			return
		}
		d.catalog.remove(f)
		for _, executor := range d.catalog.members.OfTier(pb.Executor) { // An executor may have a template of the function.
			executor.Tell(&pb.Message{Body: change})
		}
		jobs := stored.GetResponse().GetJobsChanged()
		if jobs.GetChanged() > 0 {
			reason += fmt.Sprintf("; waiting jobs cancelled: %d", jobs.Changed)
		}
		d.record(&pb.Event{Kind: "delete", Function: name, Reason: reason})
		d.finish(reply, pb.Answer(0, &pb.GenericResponse_JobsChanged{JobsChanged: cmp.Or(jobs, &pb.JobsChanged{})}))
	})
}
