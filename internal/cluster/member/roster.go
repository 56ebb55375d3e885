package member

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// rosterWait is how long an executor waits for a scheduler's roster before it asks the leader instead.
const rosterWait = time.Second

// Roster returns the other members that have joined and not departed. Only schedulers and storage members are told of them.
func (l *Link) Roster() []*pb.Member {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.roster))
}

// Membership answers a GetMembership with the roster, and any others that the tier knows of.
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
	ctx, cancel := context.WithTimeout(ctx, rosterWait)
	defer cancel()
	response, _ := l.Schedulers.Request(ctx, &pb.Message{Body: &pb.Message_GetMembership{GetMembership: &pb.GetMembership{}}})
	return response.GetResponse().GetMembership().GetMembers()
}
