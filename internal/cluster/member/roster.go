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

// roster is the other members that the leader has named. It is safe from any goroutine.
type roster struct {
	mu      sync.Mutex            // Guards members.
	members map[uint64]*pb.Member // By incarnation.
}

func (r *roster) add(joined []*pb.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range joined {
		r.members[m.Incarnation] = m
	}
}

func (r *roster) remove(departed *pb.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.members, departed.GetIncarnation())
}

func (r *roster) list() []*pb.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.members))
}

// SetRouting notes the state of the scheduler tier. It is for a monitor: other members get that state in a [pb.Directory].
func (l *Link) SetRouting(state pb.MemberState) { l.routing.Store(int32(state)) }

// Roster returns the other members that have joined and not departed. Only schedulers and storage members are told of them.
func (l *Link) Roster() []*pb.Member { return l.roster.list() }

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
