package monitor

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

// capacityPatience is how long calls wait for a thread that nothing is going to
// free, before they fail. It outlasts the restart of an executor.
const capacityPatience = 5 * time.Second

func (v *version) outOfPatience(now time.Time) bool {
	return !v.hopelessSince.IsZero() && now.Sub(v.hopelessSince) >= capacityPatience
}

func (v *version) noCapacity() *pb.Error {
	return pb.Errorf(pb.ErrNoCapacity, "%s has nowhere to run: %s", v.Name, v.limit)
}

// route says where a function's calls go, or why they cannot.
func (c *core) route(f *function, serving map[*version][]*replica) *pb.Route {
	v := f.shown()
	route := &pb.Route{Function: v.public, Deadlock: c.deadlock(v)}
	if v == f.current {
		slices.SortStableFunc(serving[v], func(a, b *replica) int { return a.readyAt.Compare(b.readyAt) })
		for _, r := range serving[v] {
			route.Replicas = append(route.Replicas, &pb.ReplicaAddress{Id: r.Id, Executor: r.thread.node.Member, StartupMicros: r.readyAt.Sub(r.pinnedAt).Microseconds()})
		}
	}
	switch {
	case route.Replicas != nil:
	case v.failure != nil:
		route.Error = v.failure
	case v.outOfPatience(c.now):
		route.Error = v.noCapacity()
	}
	return route
}

// sameRoute is proto.Equal without reflection, which would be most of a plan's time. What routes share is never changed.
func sameRoute(a, b *pb.Route) bool {
	sameReplica := func(a, b *pb.ReplicaAddress) bool { return a.Id == b.Id && a.Executor == b.Executor }
	sameError := func(a, b *pb.Error) bool { return a == b || proto.Equal(a, b) }
	return a.Function == b.GetFunction() && slices.EqualFunc(a.Replicas, b.Replicas, sameReplica) && sameError(a.Error, b.Error) && sameError(a.Deadlock, b.Deadlock)
}

// publishRoutes sends each scheduler what has changed, or everything if it is new.
func (c *core) publishRoutes(awake []*function) {
	serving := c.servingReplicas()
	changes := &pb.Routes{}
	for _, name := range c.removed {
		if c.functions[name] == nil {
			changes.Deleted = append(changes.Deleted, name)
		}
	}
	c.removed = nil
	for _, f := range awake {
		if f.removed { // Since it was found awake.
			continue
		}
		if route := c.route(f, serving); !sameRoute(route, f.route) {
			f.route = route
			changes.Routes = append(changes.Routes, route)
		}
	}
	for _, m := range c.tier(pb.Scheduler) {
		routes := changes
		if !m.hasRoutes {
			routes, m.hasRoutes = &pb.Routes{Complete: true}, true
			for _, f := range c.sorted {
				routes.Routes = append(routes.Routes, f.route)
			}
		}
		if routes.Complete || routes.Routes != nil || routes.Deleted != nil {
			c.tell(m, &pb.Message{Body: &pb.Message_Routes{Routes: routes}})
		}
	}
}
