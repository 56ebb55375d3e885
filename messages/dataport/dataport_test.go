package dataport

import (
	"bytes"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const here = "this loopback"

var (
	localhost = net.IPv4(127, 0, 0, 1)
	data      = bytes.Repeat([]byte("a secret "), bulk.PartSize/3) // It is a little under three parts.
)

func invite(t *testing.T) *Invitation {
	port := NewPort(localhost, localhost.String, here)
	t.Cleanup(port.Close)
	i := port.Invite()
	require.NotNil(t, i)
	t.Cleanup(i.Withdraw)
	return i
}

func newDialer(loopback string) *Dialer {
	log, _ := test.NewNullLogger()
	return NewDialer(loopback, log)
}

// redirect returns a copy of a ticket that leads to a listener of the test's own.
func redirect(t *testing.T, ticket *pb.Ticket) (*pb.Ticket, net.Listener) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: localhost})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	ticket = proto.CloneOf(ticket)
	ticket.Port = uint32(l.Addr().(*net.TCPAddr).Port)
	return ticket, l
}

func TestEitherEndCanSendFromAnOffset(t *testing.T) {
	for _, dialerSends := range []bool{false, true} {
		i := invite(t)
		receiver, sender := newDialer(here).Dial(t.Context(), i.Ticket), i.Accept(t.Context())
		if dialerSends {
			receiver, sender = sender, receiver
		}
		go sender.Send(t.Context(), &pb.Value{Data: data}, 5)
		var got bytes.Buffer
		n, err := receiver.Receive(t.Context(), &got, int64(len(data)-5))
		require.NoError(t, err)
		assert.EqualValues(t, got.Len(), n)
		assert.True(t, bytes.Equal(data[5:], got.Bytes()))
	}
}

func TestTheDataIsEncryptedAndAChangedPartIsLeftOut(t *testing.T) {
	i := invite(t)
	sender, err := net.Dial("tcp", net.JoinHostPort(i.Ticket.Host, strconv.Itoa(int(i.Ticket.Port))))
	require.NoError(t, err)
	defer sender.Close()
	require.NoError(t, present(sender, i.Ticket))
	go i.Accept(t.Context()).Send(t.Context(), &pb.Value{Data: data}, 0)
	wire := make([]byte, len(data)+3*tagSize)
	_, err = io.ReadFull(sender, wire)
	require.NoError(t, err)
	assert.False(t, bytes.Contains(wire, []byte("a secret")))

	wire[len(sealedPart{})+7]++
	ticket, l := redirect(t, i.Ticket)
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = readSecret(conn)
			_, _ = conn.Write(append(ticket.Proof, wire...))
		}
	}()
	var got bytes.Buffer
	_, err = newDialer(here).Dial(t.Context(), ticket).Receive(t.Context(), &got, int64(len(data)))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data[:bulk.PartSize], got.Bytes()))
}

func TestATicketAdmitsOneConnectionUntilItIsWithdrawn(t *testing.T) {
	i, d := invite(t), newDialer(here)
	wrong := proto.CloneOf(i.Ticket)
	wrong.Key = newSecret()
	assert.Nil(t, d.Dial(t.Context(), wrong))

	conn := d.Dial(t.Context(), i.Ticket)
	require.NotNil(t, conn, "a refusal does not make the port count as unreachable")
	conn.close()
	assert.Nil(t, d.Dial(t.Context(), i.Ticket))

	withdrawn := i.port.Invite()
	withdrawn.Withdraw()
	assert.Nil(t, d.Dial(t.Context(), withdrawn.Ticket))
}

func TestSilentConnectionsAreBoundedAndKeepNoTicketOut(t *testing.T) {
	i := invite(t)
	var silent []net.Conn
	for range 2 * maxUnknown {
		conn, err := net.Dial("tcp", net.JoinHostPort(i.Ticket.Host, strconv.Itoa(int(i.Ticket.Port))))
		require.NoError(t, err)
		defer conn.Close()
		silent = append(silent, conn)
	}
	conn := newDialer(here).Dial(t.Context(), i.Ticket)
	require.NotNil(t, conn)
	conn.close()
	for _, conn := range silent[:maxUnknown-1] {
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(silenceTimeout/2)))
		_, err := conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestAnotherHostsLoopbackIsNotDialled(t *testing.T) {
	ticket := invite(t).Ticket
	for _, ticket.Host = range []string{"127.0.0.1", "localhost", "0.0.0.0", "::ffff:127.0.0.1", ""} {
		_, err := newDialer("another").connect(t.Context(), net.JoinHostPort(ticket.Host, strconv.Itoa(int(ticket.Port))), ticket)
		assert.ErrorIs(t, err, errOtherLoopback, ticket.Host)
	}
}

func TestAPortWhereAnotherProgramAnswersIsTriedOnce(t *testing.T) {
	ticket, l := redirect(t, invite(t).Ticket)
	accepted := make(chan net.Conn, 2)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			accepted <- conn
			_, _ = conn.Write([]byte("HTTP/1.1 400 Bad Request\r\n"))
		}
	}()
	d := newDialer(here)
	assert.Nil(t, d.Dial(t.Context(), ticket))
	assert.Nil(t, d.Dial(t.Context(), ticket))
	assert.Len(t, accepted, 1)
}
