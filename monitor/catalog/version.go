package catalog

import (
	"cmp"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/membership"
	"github.com/hotpin/hotpin/monitor/placement"
)

// Phase is how far a version's rollout has come. It goes through Waiting, Loading, Loaded and Serving, unless it is Rejected first.
type Phase int

const (
	// Waiting is a new version that has yet to ask for a replica, because enough others of its deployment are loading.
	Waiting Phase = iota
	// Loading is a new version whose first replicas are starting.
	Loading
	// Loaded is a new version that is ready to take over. It waits for the others of its deployment, and for storage.
	Loaded
	// Serving is a version that is stored and takes the calls.
	Serving
	// Rejected is a version whose deploy failed. It was never stored, and is never started again.
	// If its function has no other version, it is kept so that callers can be told why.
	Rejected
)

// Version is one deploy of a function.
type Version struct {
	Spec *pb.Function
	// Public is the part of Spec that schedulers and clients are told.
	Public *pb.Function

	Scaler    *autoscale.Scaler
	Usage     Usage
	Pins      PinHistory
	Shortfall Shortfall
	// Displaced is how many replicas of the version before were unpinned to make room for this one's rollout.
	Displaced int

	function   *Function
	learned    *policy.LearnedProfile
	trial      *trial // Nil unless the version is a canary.
	phase      Phase
	deployment *deployment // Nil once the phase is Serving or Rejected.
	rejection  *pb.Error   // Nil unless the phase is Rejected.
	heldAt     time.Time   // When a client was last seen to hold a temporary function.
}

// Phase returns how far the rollout has come.
func (v *Version) Phase() Phase { return v.phase }

// RollingOut reports whether the version has yet to take over.
func (v *Version) RollingOut() bool { return v.deployment != nil }

// WaitsForOthers reports whether the version has loaded, and another of its deployment has not.
func (v *Version) WaitsForOthers() bool { return v.phase == Loaded && !v.deployment.loaded() }

// MarkLoaded notes that all the version's replicas are ready.
func (v *Version) MarkLoaded() {
	if v.phase == Loading {
		v.phase = Loaded
		v.deployment.loading--
	}
}

// Failure returns why the version's deploy or its latest start failed, or nil.
func (v *Version) Failure() *pb.Error { return cmp.Or(v.rejection, v.Scaler.Starts.Err()) }

// record returns what storage is to keep of the function once the version has taken over.
func (v *Version) record() *pb.Function {
	if v.Spec.IsCanary() {
		return v.function.recordWith(v.Spec.Alone())
	}
	return v.Spec
}

// takeOver gives the version its calls. Any canary that the function had ends.
func (v *Version) takeOver() {
	f := v.function
	v.phase, v.deployment, f.deploying = Serving, nil, nil
	if v.Spec.IsCanary() {
		f.canary = v
	} else {
		f.current, f.canary = v, nil
	}
	f.MarkDirty()
}

func (v *Version) reject(err *pb.Error) {
	v.phase, v.deployment, v.rejection = Rejected, nil, err
	v.function.deploying = nil
	v.function.MarkDirty()
}

// Usage is what a version's replicas have been measured to use.
type Usage struct {
	CPU       placement.Profile
	Startup   time.Duration // How long the latest replica to start took.
	Memory    uint64        // The bytes held by the replica that reported last.
	Framework string        // The library for GPUs that the code has imported, if any.
}

// PinHistory is what placement needs to know of a version's earlier pins.
type PinHistory struct {
	Last time.Time // When the latest pin was sent.
	// FailedOn is the executors where the version has failed to start since a replica was last ready, the latest last.
	FailedOn []*membership.Member
}
