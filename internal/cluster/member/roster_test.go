package member

import (
	"net"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

func TestAnExecutorIsKnownFromARosterOrFromTheLeader(t *testing.T) {
	network, err := transport.New("token", nil)
	require.NoError(t, err)
	defer network.Close()
	listed := []*pb.Member{{Incarnation: 1, Tier: pb.Executor, Address: "listed"}, {Incarnation: 2, Tier: pb.Storage, Address: "storage"}}
	status := &pb.Status{Members: []*pb.MemberSummary{{Tier: "executor", Address: "just joined"}, {Tier: "storage", Address: "storage"}}}

	// One fake member is both the scheduler and the leader.
	port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	address := transport.BoundAddress(transport.Plain, port).String()
	require.NoError(t, network.Serve(port, transport.Plain, transport.Handler{Message: func(from *transport.Peer, m *pb.Message) {
		switch m.Body.(type) {
		case *pb.Message_Hello:
			from.Send(pb.Answer(m.Id, &pb.GenericResponse_Welcome{Welcome: &pb.Welcome{}}))
		case *pb.Message_GetMembership:
			from.Send(pb.Answer(m.Id, &pb.GenericResponse_Membership{Membership: &pb.ClusterMembership{Members: listed}}))
		case *pb.Message_GetStatus:
			from.Send(pb.Answer(m.Id, &pb.GenericResponse_Status{Status: status}))
		}
	}}))
	leader, err := network.Dial(t.Context(), address, transport.Handler{})
	require.NoError(t, err)

	for tier, joined := range map[pb.Tier][]*pb.Member{pb.Scheduler: listed, pb.Executor: nil} {
		log, _ := test.NewNullLogger()
		l := NewLink(Config{Network: network, Advertise: func(*pb.Member) {}, Log: log}, Tier{Tier: tier})
		l.applyDirectory(&pb.Directory{Schedulers: []string{address}, Joined: joined})
		_, err := l.Schedulers.Peer(t.Context())
		require.NoError(t, err)
		require.NoError(t, l.CheckExecutor(t.Context(), "listed"), "that needs no leader")

		l.monitors.add(leader)
		l.receive(leader, &pb.Message{Epoch: 1})
		require.NoError(t, l.CheckExecutor(t.Context(), "just joined"))
		for _, other := range []string{"storage", "stranger"} {
			require.ErrorContains(t, l.CheckExecutor(t.Context(), other), "no executor of this cluster is at")
		}
	}
}
