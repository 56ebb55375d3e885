// Package catalog owns the deployed functions and their versions. Only a leader has a catalog.
//
// A [Catalog] holds the functions and keeps them in step with storage. A [Deployer] changes them: it deploys, promotes, rolls back
// and deletes. Both belong to the monitor's event loop. Neither knows of replicas, which package reconcile starts.
package catalog

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/membership"
)

// maxIdle is in effect infinite. It is how long a function is left out of plans if only a call or a deploy can change what it wants.
const maxIdle = 1000 * time.Hour

// Function is a name, and those of the versions deployed under it that still matter.
// Current, Stored, Canary, Serving and MarkDirty may be called on nil, which stands for a name that is not deployed.
type Function struct {
	Name string

	current     *Version
	canary      *Version // Nil unless current is stored.
	deploying   *Version
	lastVersion uint32
	writing     bool // True while storage has yet to answer a change to the function.
	removed     bool

	learned policy.LearnedProfile // It outlasts a version, because the function's callers do.
	unsaved bool                  // True while the function is in [Catalog.unsaved].
	savedAt time.Time
	// idleUntil keeps a function with no replica and no calls out of plans, so that thousands of them cost nothing.
	idleUntil time.Time
}

// Current returns the version that takes the calls. It is nil until the first deploy has ended, and [Rejected] if that failed.
func (f *Function) Current() *Version {
	if f == nil {
		return nil
	}
	return f.current
}

// Deploying returns the version that will take over once it has loaded and is stored, or nil.
func (f *Function) Deploying() *Version { return f.deploying }

// Stored returns the version that storage has, or nil.
func (f *Function) Stored() *Version {
	if v := f.Current(); v != nil && v.phase != Rejected {
		return v
	}
	return nil
}

// Shown returns the version that callers and `hotpin status` are told of.
func (f *Function) Shown() *Version {
	if f.Stored() == nil && f.deploying != nil {
		return f.deploying
	}
	return f.current
}

// Version returns the version that a deploy made, or nil if that has been replaced or rejected.
func (f *Function) Version(deployID uint64) *Version {
	for _, v := range [...]*Version{f.Stored(), f.deploying, f.canary} { // A promotion has the id of its canary.
		if v != nil && v.Spec.DeployId == deployID {
			return v
		}
	}
	return nil
}

// storedID returns the [pb.Function.RecordID] of what storage has, or zero.
func (f *Function) storedID() (id uint64) {
	for _, v := range [...]*Version{f.Stored(), f.canary} {
		if v != nil {
			id ^= v.Spec.DeployId
		}
	}
	return id
}

// LastVersion returns the highest version number that has been given out, whether or not its deploy succeeded.
func (f *Function) LastVersion() uint32 { return f.lastVersion }

// Removed reports whether the function has left its catalog.
func (f *Function) Removed() bool { return f.removed }

// Measured returns what has been learned of the function, as facts for people to read.
func (f *Function) Measured(now time.Time) []string { return f.learned.Measured(now) }

// MarkDirty puts the function in the next plan.
func (f *Function) MarkDirty() {
	if f != nil {
		f.idleUntil = time.Time{}
	}
}

// MarkIdle leaves the function out of plans for as long as its scaler allows, or until it is marked dirty.
func (f *Function) MarkIdle(now time.Time) {
	v := f.Shown()
	if v == nil || f.canary != nil || (f.deploying != nil && f.deploying.phase == Loading) || v.Spec.Dag.GetColocate() != nil || v.Shortfall.suspectsDeadlock() {
		return
	}
	if due, idle := v.Scaler.IdleUntil(v.Shortfall.Reason != "", now); v.phase != Serving || (idle && due.IsZero()) {
		f.idleUntil = now.Add(maxIdle)
	} else if idle {
		f.idleUntil = due
	}
}

// Catalog holds the functions.
type Catalog struct {
	members *membership.Table
	policy  policy.Policy
	log     logrus.FieldLogger
	now     func() time.Time

	byName  map[string]*Function
	sorted  []*Function // By name.
	removed []string    // Since the last [Catalog.TakeRemoved].
	unsaved []*Function // Those of which more has been learned than is stored, longest unsaved first.
	secrets secrets
	sync    syncState
	pace    pace
}

// New returns an empty catalog, whose functions are scaled by a policy. [Catalog.Sync] fills it.
func New(members *membership.Table, p policy.Policy, log logrus.FieldLogger, now func() time.Time) *Catalog {
	return &Catalog{members: members, policy: p, log: log, now: now, pace: pace{prunedAt: now()}, byName: map[string]*Function{}}
}

// Get returns the function with a name, or nil.
func (c *Catalog) Get(name string) *Function { return c.byName[name] }

// NotFound returns the error for a name that no function has.
func (c *Catalog) NotFound(name string) error {
	return pb.NotFound(name, slices.Collect(maps.Keys(c.byName)))
}

// All returns the functions, sorted by name. The caller must not change the slice.
func (c *Catalog) All() []*Function { return c.sorted }

// Active returns the functions that are not idle, sorted by name.
func (c *Catalog) Active() (active []*Function) {
	now := c.now()
	for _, f := range c.sorted {
		if !now.Before(f.idleUntil) {
			active = append(active, f)
		}
	}
	return active
}

// TakeRemoved returns the names that have been removed since it was last called, and that have not been deployed again.
func (c *Catalog) TakeRemoved() (names []string) {
	names, c.removed = c.removed, nil
	return slices.DeleteFunc(names, func(name string) bool { return c.byName[name] != nil })
}

// RestartPeriods has every scaler count calls afresh, because the set of members that report them has changed.
func (c *Catalog) RestartPeriods() {
	for _, f := range c.sorted {
		for v := range f.Serving {
			v.Scaler.RestartPeriod()
		}
	}
}

// StorageReturned lets the versions whose code could not be fetched start again at once.
func (c *Catalog) StorageReturned() {
	for _, f := range c.sorted {
		for v := range f.Serving {
			v.Scaler.Starts.StorageReturned()
		}
	}
}

func (c *Catalog) getOrAdd(name string) *Function {
	f := c.byName[name]
	if f == nil {
		f = &Function{Name: name}
		c.byName[name], c.sorted = f, slices.Insert(c.sorted, c.indexOf(name), f)
	}
	return f
}

func (c *Catalog) remove(f *Function) {
	if i := c.indexOf(f.Name); !f.removed {
		f.removed = true
		delete(c.byName, f.Name)
		c.sorted, c.removed = slices.Delete(c.sorted, i, i+1), append(c.removed, f.Name)
	}
}

func (c *Catalog) indexOf(name string) int {
	i, _ := slices.BinarySearchFunc(c.sorted, name, func(f *Function, name string) int { return strings.Compare(f.Name, name) })
	return i
}

// newVersion returns a version of a function that is in the catalog, and puts that function in the next plan.
func (c *Catalog) newVersion(f *Function, spec *pb.Function, phase Phase) *Version {
	f.lastVersion = max(f.lastVersion, spec.Version)
	f.MarkDirty()
	v := &Version{Spec: spec, Public: spec.Public(), function: f, learned: &f.learned, phase: phase}
	if spec.IsCanary() { // It learns from its own calls, or it would be scaled for all the function's.
		spec, v.learned, v.trial = scaledToShare(spec), &policy.LearnedProfile{}, &trial{}
	}
	v.Scaler = autoscale.NewScaler(c.policy, spec, v.learned)
	return v
}
