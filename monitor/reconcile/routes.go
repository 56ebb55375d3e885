package reconcile

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/membership"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// Router tells the schedulers where each function's calls go.
type Router struct {
	members  *membership.Table
	catalog  *catalog.Catalog
	replicas *replicas.Table

	published map[string]*pb.Route // By function, as the schedulers last heard them.
	upToDate  []*membership.Member // The schedulers that have all of those.
}

// NewRouter returns a router that has published nothing.
func NewRouter(members *membership.Table, c *catalog.Catalog, table *replicas.Table) *Router {
	return &Router{members: members, catalog: c, replicas: table, published: map[string]*pb.Route{}}
}

// Published returns a function's route as the schedulers last heard it, or nil.
func (r *Router) Published(function string) *pb.Route { return r.published[function] }

// Route says where a function's calls should go now, or why they cannot be served.
func (r *Router) Route(f *catalog.Function, serving replicas.ByVersion, now time.Time) *pb.Route {
	v := f.Shown()
	var ready []*replicas.Replica
	if v == f.Current() {
		ready = serving[v]
	}
	route := r.routeOf(v, ready, now)
	if canary := f.Canary(); canary != nil && !canary.Condemned() {
		// The stable version takes the calls of a canary that cannot run.
		if own := r.routeOf(canary, serving[f.Version(canary.Spec.DeployId)], now); own.Error == nil {
			route.Canary = own
		}
	}
	return route
}

func (r *Router) routeOf(v *catalog.Version, ready []*replicas.Replica, now time.Time) *pb.Route {
	route := &pb.Route{Function: v.Public}
	if v.Shortfall.Deadlocked(now) {
		route.Deadlock = deadlockError(r.replicas, v)
	}
	slices.SortStableFunc(ready, func(a, b *replicas.Replica) int { return a.ReadyAt().Compare(b.ReadyAt()) })
	for _, replica := range ready {
		route.Replicas = append(route.Replicas, replica.Address())
	}
	if route.Replicas == nil {
		route.Error = whyUnserved(v, now)
	}
	return route
}

// whyUnserved says why the calls of a version that has no replica should not wait for one, or returns nil.
func whyUnserved(v *catalog.Version, now time.Time) *pb.Error {
	if v.Failure() == nil && v.Shortfall.TimedOut(now) {
		return noCapacity(v, v.Shortfall.Recorded())
	}
	return v.Failure()
}

// Publish sends each scheduler those routes of the active functions that have changed. A new scheduler gets every route.
func (r *Router) Publish(active []*catalog.Function, now time.Time) {
	serving := r.replicas.Serving()
	changes := &pb.Routes{Deleted: r.catalog.TakeRemoved()}
	for _, name := range changes.Deleted {
		delete(r.published, name)
	}
	for _, f := range active {
		if f.Removed() { // The plan has removed it.
			continue
		}
		if route := r.Route(f, serving, now); !sameRoute(route, r.Published(f.Name)) {
			r.published[f.Name], changes.Routes = route, append(changes.Routes, route)
		}
	}
	schedulers := r.members.OfTier(pb.Scheduler)
	for _, m := range schedulers {
		routes := changes
		if !slices.Contains(r.upToDate, m) {
			routes = &pb.Routes{Complete: true}
			for _, f := range r.catalog.All() {
				routes.Routes = append(routes.Routes, r.Published(f.Name))
			}
		}
		if routes.Complete || len(routes.Routes)+len(routes.Deleted) > 0 {
			m.Tell(&pb.Message{Body: &pb.Message_Routes{Routes: routes}})
		}
	}
	r.upToDate = schedulers
}

// sameRoute is proto.Equal without reflection, which would take most of a plan's time.
// It can compare pointers, because the messages that routes share are never changed.
func sameRoute(a, b *pb.Route) bool {
	if a == nil || b == nil {
		return a == b
	}
	sameReplica := func(a, b *pb.ReplicaAddress) bool { return a.Id == b.Id && a.Executor == b.Executor }
	sameError := func(a, b *pb.Error) bool { return a == b || proto.Equal(a, b) }
	return a.Function == b.Function && slices.EqualFunc(a.Replicas, b.Replicas, sameReplica) &&
		sameError(a.Error, b.Error) && sameError(a.Deadlock, b.Deadlock) && sameRoute(a.Canary, b.Canary)
}
