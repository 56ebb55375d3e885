package reconcile

import (
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// checkCanaries condemns each canary that cannot run although its stable version can.
// It also fails the deploy of one that could only take turns with that version, as on a single GPU.
func (p *Planner) checkCanaries(active []*catalog.Function, wanted replicas.ByVersion, now time.Time) {
	for _, f := range active {
		stable := f.Stored()
		if v := f.Canary(); v != nil && !slices.ContainsFunc(wanted[f.Version(v.Spec.DeployId)], (*replicas.Replica).Ready) {
			failure := whyUnserved(v, now)
			// Code that could not be fetched is no fault of the canary's, and it starts again when storage returns.
			if failure != nil && failure.Code != pb.ErrUnavailable && stable.Failure() == nil && !stable.Shortfall.Unschedulable() {
				v.Condemn(failure.Headline())
			}
		}
		if v := f.Deploying(); v != nil && v.Spec.IsCanary() && stable != nil && !p.pools.Enabled() && p.fitOnlyInTurn(stable, v) {
			p.deployer.TryReject(v, noCapacity(v, "a canary runs beside the present version, and the executors have no room for a replica of each; add a node, or deploy without a canary"))
		}
	}
}

// fitOnlyInTurn reports whether empty executors would have room for a replica of one version, but then for none of another.
func (p *Planner) fitOnlyInTurn(first, second *catalog.Version) (firstFits bool) {
	nodes := p.replicas.Nodes()
	for _, taken := range nodes {
		left := taken.Capacity()
		reservation, fits := left.Fit(resources.RequestOf(first.Spec.Options))
		if !fits {
			continue
		}
		left.Reserve(reservation)
		firstFits = true
		for _, n := range nodes {
			room := left
			if n != taken {
				room = n.Capacity()
			}
			if room.Fits(resources.RequestOf(second.Spec.Options)) {
				return false
			}
		}
	}
	return firstFits
}
