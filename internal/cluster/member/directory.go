package member

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// rosterTimeout is how long an executor waits for a scheduler's roster before it asks the leader instead.
const rosterTimeout = time.Second

// directory is what the leader has told a member about the other members. It is safe from any goroutine.
type directory struct {
	mu      sync.Mutex            // Guards the fields below.
	members map[uint64]*pb.Member // By incarnation.
	routing pb.MemberState        // The state of the scheduler tier as a whole.
}

func (d *directory) add(joined []*pb.Member) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range joined {
		d.members[m.Incarnation] = m
	}
}

func (d *directory) remove(departed *pb.Member) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.members, departed.GetIncarnation())
}

func (d *directory) roster() []*pb.Member {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.members))
}

func (d *directory) setRouting(state pb.MemberState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.routing = state
}

func (d *directory) routingState() pb.MemberState {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.routing
}

// SetRouting notes the state of the scheduler tier. It is for a monitor: other members get that state in a [pb.Directory].
func (l *Link) SetRouting(state pb.MemberState) { l.directory.setRouting(state) }

// Roster returns the other members that have joined and not departed. Only schedulers and storage members are told of them.
func (l *Link) Roster() []*pb.Member { return l.directory.roster() }

// Membership answers a GetMembership with the roster, and with any other members that the tier knows of.
func (l *Link) Membership(id uint64, others ...*pb.Member) *pb.Message {
	return pb.Answer(id, &pb.GenericResponse_Membership{Membership: &pb.ClusterMembership{Members: append(others, l.Roster()...)}})
}

// CheckExecutor returns an error unless an executor of this cluster, draining or not, listens at address.
// It looks in a roster first, which works while no monitor leads. A roster may not yet have an
// executor that has just joined, so the leader is asked about any address that it lacks.
func (l *Link) CheckExecutor(ctx context.Context, address string) error {
	if slices.ContainsFunc(l.nearestRoster(ctx), func(m *pb.Member) bool { return m.Tier == pb.Executor && m.Address == address }) {
		return nil
	}
	response, err := l.Request(ctx, &pb.Message{Body: &pb.Message_GetStatus{GetStatus: &pb.GetStatus{}}})
	if err != nil {
		return fmt.Errorf("no executor is known at %.128q, and the leader could not be asked: %w", address, err)
	}
	members := response.GetResponse().GetStatus().GetMembers()
	if !slices.ContainsFunc(members, func(m *pb.MemberSummary) bool { return m.Tier == pb.Executor.Word() && m.Address == address }) {
		return fmt.Errorf("no executor of this cluster is at %.128q", address)
	}
	return nil
}

// nearestRoster returns the member's own roster. An executor has none, so it gets a scheduler's, or nil if no scheduler answers.
func (l *Link) nearestRoster(ctx context.Context) []*pb.Member {
	if l.tier.Tier != pb.Executor {
		return l.Roster()
	}
	ctx, cancel := context.WithTimeout(ctx, rosterTimeout)
	defer cancel()
	response, _ := l.Schedulers.Request(ctx, &pb.Message{Body: &pb.Message_GetMembership{GetMembership: &pb.GetMembership{}}})
	return response.GetResponse().GetMembership().GetMembers()
}
