package direct

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// pathTo returns a path through a stand-in scheduler, which answers every call itself and routes to an executor at an address.
func pathTo(t *testing.T, executor, loopback string) (p *Path, followed *atomic.Bool) {
	log, _ := test.NewNullLogger()
	network, err := transport.New("token", log)
	require.NoError(t, err)
	listener := listen(t)
	schedulers := network.Schedulers(func(from *transport.Peer, m *pb.Message) { p.HandleNotice(from, m) }, transport.BoundAddress(transport.Plain, listener).String())
	p, followed = New(network, schedulers, false, log), &atomic.Bool{}
	t.Cleanup(func() {
		network.Close()
		p.Close()
	})
	require.NoError(t, network.Serve(listener, transport.Plain, transport.Handler{Message: func(client *transport.Peer, m *pb.Message) {
		switch {
		case m.GetHello() != nil:
			client.Send(pb.Answer(m.Id, &pb.GenericResponse_Welcome{Welcome: &pb.Welcome{Loopback: loopback}}))
		case m.GetCall() != nil:
			client.Send(pb.Succeed(m.Id))
		case m.GetFollow() != nil:
			followed.Store(true)
			route := &pb.Route{Function: &pb.Function{Name: "f"}, Replicas: []*pb.ReplicaAddress{{Id: 1, Executor: &pb.Member{Incarnation: 1, Address: executor}}}}
			client.Send(&pb.Message{Body: &pb.Message_Routes{Routes: &pb.Routes{Routes: []*pb.Route{route}}}})
		}
	}}))
	return p, followed
}

func listen(t *testing.T) *net.TCPListener {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestCallsStayOnTheSchedulerUnlessTheExecutorAnswers(t *testing.T) {
	for name, row := range map[string]struct {
		loopback string
		dialled  bool
	}{
		"it is silent, as behind a firewall":        {transport.Loopback(), true},
		"its address is on another host's loopback": {"another", false},
	} {
		t.Run(name, func(t *testing.T) {
			executor := listen(t)
			p, followed := pathTo(t, transport.BoundAddress(transport.Plain, executor).String(), row.loopback)

			for range 20 * followAfter {
				m, call := pb.NewCall(0, nil)
				call.Function = "f"
				_, err := p.Call(t.Context(), m, nil)
				require.NoError(t, err)
			}

			assert.True(t, followed.Load())
			timeout := map[bool]time.Duration{true: time.Minute, false: 100 * time.Millisecond}[row.dialled]
			require.NoError(t, executor.SetDeadline(time.Now().Add(timeout)))
			_, err := executor.Accept()
			assert.Equal(t, row.dialled, err == nil, err)
		})
	}
}

func TestACallThatEndsAsThePathClosesStartsNothing(t *testing.T) {
	p, _ := pathTo(t, "", "")
	scheduler, err := p.schedulers.Peer(t.Context())
	require.NoError(t, err)
	m, _ := pb.NewCall(0, nil)

	p.Close() // With the scheduler still connected, which is how it looked to the call.
	p.RecordSuccess(m, scheduler)
	assert.Nil(t, p.scheduler, "it is watched by a goroutine that Close did not wait for")
}
