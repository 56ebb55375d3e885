package testkit

import (
	"crypto/rand"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// ServiceManager is the end of NOTIFY_SOCKET that systemd would have.
type ServiceManager struct {
	Socket string
	t      *testing.T
	conn   net.PacketConn
}

// NewServiceManager listens for as long as the test runs.
func NewServiceManager(t *testing.T) *ServiceManager {
	socket := "@hotpin-test-" + rand.Text()
	conn, err := net.ListenPacket("unixgram", socket)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &ServiceManager{socket, t, conn}
}

// Fill takes all the room in the socket, so that the next sender of a notice blocks.
func (m *ServiceManager) Fill() {
	conn, err := net.Dial("unixgram", m.Socket)
	require.NoError(m.t, err)
	defer conn.Close()
	for err == nil {
		_ = conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		_, err = conn.Write([]byte("STATUS="))
	}
}

// Hear waits for the next notices.
func (m *ServiceManager) Hear(count int) (notices []string) {
	require.NoError(m.t, m.conn.SetReadDeadline(time.Now().Add(time.Minute)))
	for notice := make([]byte, 256); len(notices) < count; {
		n, _, err := m.conn.ReadFrom(notice)
		require.NoError(m.t, err)
		notices = append(notices, string(notice[:n]))
	}
	return notices
}
