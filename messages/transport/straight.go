package transport

import (
	"context"
	"io"
	"net"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/dataport"
)

// dataPorts is how a process sends and reads large values straight, past the members that their handles came through.
type dataPorts struct {
	own    atomic.Pointer[dataport.Port] // It is nil in a client.
	dialer *dataport.Dialer
}

// OfferDataPort lets others connect to this member for large values, on the IP address of a socket that
// it has bound. Advertised returns the address at which they reach that socket. It may be called once.
func (n *Network) OfferDataPort(bound *net.TCPAddr, advertised func() string) {
	address := func() Address {
		a, _ := ParseAddress(advertised())
		return a
	}
	if int(address().Port) == bound.Port { // Otherwise a gateway forwards that one port, and its others lead elsewhere.
		n.dataPorts.own.Store(dataport.NewPort(bound.IP, func() string { return address().Host }, Loopback()))
	}
}

// invite returns nil if this process has no data port.
func (d *dataPorts) invite() *dataport.Invitation {
	if port := d.own.Load(); port != nil {
		return port.Invite()
	}
	return nil
}

func (d *dataPorts) close() {
	if port := d.own.Load(); port != nil {
		port.Close()
	}
}

// Stream asks the process that has the data to send it straight here. It makes the value a [bulk.Streamer].
func (v importedValue) Stream(ctx context.Context, w io.Writer, offset, size int64) (written int64, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(v.imports.ctx, func() { cancel(errTransferLost) })()
	read := &pb.ReadPart{Offset: uint64(offset), Straight: true}
	invitation := v.imports.dataPorts.invite()
	if invitation != nil {
		defer invitation.Withdraw()
		read.Ticket = invitation.Ticket
	}
	var conn *dataport.Conn
	switch answer := v.ask(ctx, read); {
	case answer.err != nil:
		return 0, answer.err
	case answer.ticket != nil:
		conn = v.imports.dataPorts.dialer.Dial(ctx, answer.ticket)
	case answer.connected && invitation != nil:
		conn = invitation.Accept(ctx)
	case answer.data != nil && int64(answer.data.Len()) == min(size, bulk.PartSize):
		return int64(answer.data.Len()), bulk.Copy(ctx, w, answer.data)
	}
	if conn == nil {
		return 0, nil
	}
	return conn.Receive(ctx, w, size)
}

// serveStraight passes a straight read on to the process that has the data. If that is this process, it invites
// the reader to its data port or else dials the reader's, and sends the data. It reports whether it has answered the read.
func (h *handles) serveStraight(x export, read *pb.ReadPart, answer func(partOutcome)) (answered bool) {
	if imported, ok := bulk.SourceOf(x.value).(importedValue); ok {
		answer(imported.ask(h.ctx, &pb.ReadPart{Offset: read.Offset, Straight: true, Ticket: read.Ticket}))
		return true
	}
	if invitation := h.dataPorts.invite(); invitation != nil {
		defer invitation.Withdraw()
		answer(partOutcome{ticket: invitation.Ticket})
		if conn := invitation.Accept(x.ctx); conn != nil {
			conn.Send(x.ctx, x.value, int64(read.Offset))
		}
		return true
	}
	if read.Ticket == nil {
		return false
	}
	conn := h.dataPorts.dialer.Dial(x.ctx, read.Ticket)
	if conn == nil {
		return false
	}
	answer(partOutcome{connected: true})
	conn.Send(x.ctx, x.value, int64(read.Offset))
	return true
}
