// Package dataport carries large values straight between two machines, on TCP connections of their own, as [pb.Ticket] describes.
// A [Port] gives out tickets and accepts the connections, and a [Dialer] makes them. Either end may be the one that sends.
//
// A value that cannot pass this way is read in parts through the members, so a failure here costs only time.
package dataport

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const (
	secretSize = 16
	nonceSize  = 12
	tagSize    = 16

	// silenceTimeout is how long one end waits for the next byte. A slow link never reaches it, since a part may take any time.
	silenceTimeout = 5 * time.Second
)

// sealedPart has room for one encrypted part.
type sealedPart [bulk.PartSize + tagSize]byte

var sealedParts = sync.Pool{New: func() any { return new(sealedPart) }}

// Conn is the connection that one ticket admits. It carries one value, and [Conn.Send] or [Conn.Receive] closes it.
type Conn struct {
	tcp   *net.TCPConn
	gcm   cipher.AEAD
	parts uint64 // How many parts have passed.
}

func newConn(tcp *net.TCPConn, ticket *pb.Ticket) (*Conn, error) {
	block, err := aes.NewCipher(ticket.CipherKey)
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil {
		return nil, err
	}
	// A close then resets the connection. An orderly one would hold a port for a minute, and a busy reader would run out of them.
	return &Conn{tcp: tcp, gcm: gcm}, tcp.SetLinger(0)
}

func (c *Conn) close() { _ = c.tcp.Close() }

// nextNonce never repeats under a key, since each ticket has a key of its own.
func (c *Conn) nextNonce() []byte {
	nonce := make([]byte, nonceSize)
	binary.BigEndian.PutUint64(nonce[nonceSize-8:], c.parts)
	c.parts++
	return nonce
}

// Send sends a value's data from an offset on. It returns once the receiver has closed the connection, or ctx has ended.
func (c *Conn) Send(ctx context.Context, v *pb.Value, offset int64) {
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	buffer := sealedParts.Get().(*sealedPart)
	err := bulk.CopyFrom(ctx, sealer{c, buffer}, v, offset)
	if sealedParts.Put(buffer); err == nil {
		_, _ = c.tcp.Read(make([]byte, 1)) // Closing sooner would discard the data that is still on its way.
	}
}

// sealer encrypts and sends data. Each write but the last must be of whole parts.
type sealer struct {
	conn   *Conn
	buffer *sealedPart
}

func (s sealer) Write(data []byte) (written int, err error) {
	for part := range slices.Chunk(data, bulk.PartSize) {
		if _, err := s.conn.tcp.Write(s.conn.gcm.Seal(s.buffer[:0], s.conn.nextNonce(), part, nil)); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// Receive writes up to size bytes to w, and returns how many. They are fewer if the connection
// fails or falls silent, a part has been tampered with, or ctx ends. The only error that it returns is w's.
func (c *Conn) Receive(ctx context.Context, w io.Writer, size int64) (received int64, err error) {
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	buffer := sealedParts.Get().(*sealedPart)
	defer sealedParts.Put(buffer)
	for received < size {
		part, ok := c.open(buffer[:min(bulk.PartSize, size-received)+tagSize])
		if !ok {
			break
		}
		if _, err := w.Write(part); err != nil {
			return received, err
		}
		received += int64(len(part))
	}
	return received, nil
}

// open reads the next part into sealed, and decrypts it in place.
func (c *Conn) open(sealed []byte) (part []byte, ok bool) {
	if _, err := io.ReadFull(impatientReader{c.tcp}, sealed); err != nil {
		return nil, false
	}
	part, err := c.gcm.Open(sealed[:0], c.nextNonce(), sealed, nil)
	return part, err == nil
}

// impatientReader fails a read for which no byte comes within silenceTimeout.
type impatientReader struct{ conn net.Conn }

func (r impatientReader) Read(data []byte) (int, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(silenceTimeout)); err != nil {
		return 0, err
	}
	return r.conn.Read(data)
}

// readSecret reads the key or the proof with which the other end begins.
func readSecret(conn net.Conn) ([]byte, error) {
	if err := conn.SetReadDeadline(time.Now().Add(silenceTimeout)); err != nil {
		return nil, err
	}
	secret := make([]byte, secretSize)
	if _, err := io.ReadFull(conn, secret); err != nil {
		return nil, err
	}
	return secret, conn.SetReadDeadline(time.Time{})
}
