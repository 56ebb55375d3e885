package catalog

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	"github.com/hotpin/hotpin/internal/cluster/canary"
	pb "github.com/hotpin/hotpin/messages"
)

// withdrawalRetry spaces the attempts to store that a canary is withdrawn.
const withdrawalRetry = time.Second

// trial is how a canary and the stable version have fared, since the canary began or this leader did.
type trial struct {
	rule           canary.Trial
	stable, canary pb.CallStats
	verdict        string    // Why the canary is being withdrawn, or empty.
	triedAt        time.Time // When storage was last asked to withdraw it.
}

// Canary returns the version that takes a share of the calls beside the stored one, or nil.
func (f *Function) Canary() *Version {
	if f == nil {
		return nil
	}
	return f.canary
}

// Serving yields the versions that are scaled by their calls: the stored one and its canary.
// While a canary is being promoted it is left out, since its replicas then belong to the version that is deploying.
func (f *Function) Serving(yield func(*Version) bool) {
	if v := f.Stored(); v != nil && yield(v) && f.canary != nil && !f.promoting() {
		yield(f.canary)
	}
}

func (f *Function) promoting() bool {
	return f.canary != nil && f.deploying != nil && f.deploying.Spec.DeployId == f.canary.Spec.DeployId
}

// recordWith returns what storage is to keep of a function's stored version and a canary, which may be nil.
func (f *Function) recordWith(canary *pb.Function) *pb.Function {
	record := proto.CloneOf(f.current.Spec)
	record.Canary, record.LastVersion = canary, f.lastVersion
	return record
}

// Demand returns a version's own part of the demand, which is given by function.
func (v *Version) Demand(all map[string]*pb.Demand) *pb.Demand {
	if v.Spec.IsCanary() {
		return all[v.Spec.Name].GetCanary()
	}
	return all[v.Spec.Name]
}

// Outcomes returns how the calls of a canary, and those of the stable version, have ended during its trial.
func (v *Version) Outcomes() (stable, canary *pb.CallStats) { return &v.trial.stable, &v.trial.canary }

// Condemn has a canary withdrawn, for a reason that goes in the event. It gets no more calls, even while storage cannot be told.
func (v *Version) Condemn(reason string) { v.trial.verdict = cmp.Or(v.trial.verdict, reason) }

// Condemned reports whether a canary is being withdrawn.
func (v *Version) Condemned() bool { return v.trial.verdict != "" }

// scaledToShare returns a canary's definition as its scaler should see it, with only its share of min_replicas.
func scaledToShare(spec *pb.Function) *pb.Function {
	scaled := spec.Alone()
	if o := scaled.Options; o != nil {
		o.MinReplicas = uint32(math.Ceil(float64(o.MinReplicas) * spec.CanaryShare))
	}
	return scaled
}

// NoteOutcomes counts the calls in a scheduler's report in the trials of canaries, and condemns each canary that has failed its trial.
func (c *Catalog) NoteOutcomes(reported []*pb.CallStats) {
	ended := map[*Function]canary.Figures{} // The two versions are judged together, or an outage of both would seem to be the fault of one.
	for _, stats := range reported {
		f := c.byName[stats.Function]
		if f.Canary() == nil {
			continue
		}
		figures := ended[f]
		switch stats.DeployId {
		case f.current.Spec.DeployId:
			callstats.Add(&f.canary.trial.stable, stats)
			figures.Stable.Calls, figures.Stable.Errors = callstats.Ended(stats)
		case f.canary.Spec.DeployId:
			callstats.Add(&f.canary.trial.canary, stats)
			figures.Canary.Calls, figures.Canary.Errors = callstats.Ended(stats)
		}
		ended[f] = figures
	}
	for f, figures := range ended {
		if seen, failed := f.canary.trial.rule.Add(figures); failed {
			f.canary.Condemn(fmt.Sprintf("it failed %d of %d calls, while version %d failed %d of %d",
				seen.Canary.Errors, seen.Canary.Calls, f.current.Spec.Version, seen.Stable.Errors, seen.Stable.Calls))
		}
	}
}

// checkCanary returns an error if a version is a canary, and has no version that it can run beside.
func (c *Catalog) checkCanary(spec *pb.Function) error {
	switch stored := c.Get(spec.Name).Stored(); {
	case !spec.IsCanary():
	case stored == nil:
		return pb.Errorf(pb.ErrConflict, "%s has no version for a canary to run beside; deploy the first one without a canary", spec.Name)
	case stored.Spec.Dag != nil:
		return pb.Errorf(pb.ErrConflict, "%s is a DAG, which cannot have a canary; deploy the functions of its steps as canaries", spec.Name)
	case stored.Spec.Program != spec.Program: // Callers decide from the stable version whether to send pickles.
		return pb.Errorf(pb.ErrConflict, "a canary of %s and its present version must both be Python, or both be programs; deploy it without a canary, or under another name", spec.Name)
	}
	return nil
}

// Promote gives a canary all the calls. It is a rollout that begins with the canary's replicas, so the
// stable version goes on serving until the canary has as many replicas as that has at work.
func (d *Deployer) Promote(name string, token *pb.Sending, reply func(*pb.Message)) {
	f := d.catalog.Get(name)
	if err := cmp.Or(d.checkChange(name), d.checkPromotion(name)); err != nil {
		reply(pb.Respond(0, err))
		return
	}
	spec := f.canary.Spec.Alone()
	spec.CanaryShare = 0
	spec.SetEarlier(historyOf(spec, f.current, nil))
	v := d.catalog.newVersion(f, spec, Waiting)
	v.Usage, v.deployment = f.canary.Usage, &deployment{versions: []*Version{v}, waiting: []*Version{v}, token: token, reply: reply}
	f.deploying = v
}

func (d *Deployer) checkPromotion(name string) error {
	switch f := d.catalog.Get(name); {
	case f == nil:
		return d.catalog.NotFound(name)
	case f.canary == nil || f.canary.Condemned():
		return pb.Errorf(pb.ErrConflict, "%s has no canary to promote; if it had one, `hotpin events` says whether that was promoted or withdrawn", name)
	case f.deploying != nil:
		return pb.Errorf(pb.ErrConflict, "version %d of %s is being rolled out; wait for that to end", f.deploying.Spec.Version, name)
	default:
		return d.catalog.checkMethodsStay([]*pb.Function{f.canary.Spec}) // A DAG may have been deployed since the canary was.
	}
}

// WithdrawCondemned withdraws those canaries of some functions that have been condemned.
func (d *Deployer) WithdrawCondemned(functions []*Function) {
	now := d.catalog.now()
	for _, f := range functions {
		if v := f.canary; v != nil && v.Condemned() && !f.writing && now.Sub(v.trial.triedAt) >= withdrawalRetry {
			v.trial.triedAt = now
			d.withdraw(f, v.trial.verdict, func(*pb.Message) {}) // A failure is tried again.
		}
	}
}

// withdraw ends a function's canary, for a reason that goes in the event.
func (d *Deployer) withdraw(f *Function, reason string, reply func(*pb.Message)) {
	if err := d.checkChange(f.Name); err != nil {
		reply(pb.Respond(0, err))
		return
	}
	stable, number := f.current, f.canary.Spec.Version
	if f.promoting() {
		d.reject(f.deploying, pb.Errorf(pb.ErrCancelled, "version %d of %s was withdrawn before it could be promoted: %s", number, f.Name, reason))
	}
	put := &pb.PutFunctions{Functions: []*pb.Function{f.recordWith(nil)}, Replaces: map[string]uint64{f.Name: f.storedID()}}
	d.catalog.write([]*Function{f}, &pb.Message{Body: &pb.Message_PutFunctions{PutFunctions: put}}, func(stored *pb.Message) {
		if err := stored.Err(); err != nil {
			d.finish(reply, pb.Respond(0, err))
			return
		}
		f.canary = nil
		d.record(&pb.Event{Kind: "withdrawal", Function: f.Name, Reason: fmt.Sprintf("the canary, version %d, is withdrawn: %s", number, reason)})
		deployed := &pb.Deployed{Functions: []*pb.Function{stable.Public}, Notes: []string{fmt.Sprintf("the canary of %s, version %d, is withdrawn", f.Name, number)}}
		d.finish(reply, pb.Answer(0, &pb.GenericResponse_Deployed{Deployed: deployed}))
	})
}
