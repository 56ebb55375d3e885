package httpapi

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const briefStall = 20 * time.Millisecond

// serveStalling returns the function that sends a request on a connection of its own.
func serveStalling(t *testing.T, connections int64, handler http.HandlerFunc) (send func(request string) net.Conn) {
	port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	server := &http.Server{Handler: handler, ConnState: limitConnections(connections), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(stallListener{port, briefStall}) }()
	t.Cleanup(func() { _ = server.Close() })
	return func(request string) net.Conn {
		conn, err := net.Dial("tcp", port.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = fmt.Fprint(conn, request)
		return conn
	}
}

func TestABodyThatStallsEitherWayIsGivenUp(t *testing.T) {
	failures := make(chan error)
	send := serveStalling(t, 2, func(w http.ResponseWriter, r *http.Request) {
		_, err := readBody(w, r, 10, briefStall)
		for err == nil {
			_, err = w.Write(make([]byte, 1<<20))
		}
		failures <- err
	})
	send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf")
	require.ErrorIs(t, <-failures, os.ErrDeadlineExceeded)
	send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	require.ErrorIs(t, <-failures, os.ErrDeadlineExceeded)
}

func TestACallMayRunPastTheDeadlineOfItsBody(t *testing.T) {
	outcome := make(chan error)
	send := serveStalling(t, 3, func(w http.ResponseWriter, r *http.Request) {
		_, _ = readBody(w, r, 10, briefStall)
		select {
		case <-r.Context().Done():
		case <-time.After(5 * briefStall):
		}
		outcome <- r.Context().Err()
	})
	for _, body := range []string{"Content-Length: 4\r\n\r\nfull", "Content-Length: 0\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"} {
		send("POST / HTTP/1.1\r\nHost: a\r\n" + body)
		require.NoError(t, <-outcome, body)
	}
}

func TestAConnectionPastTheLimitIsClosed(t *testing.T) {
	send := serveStalling(t, 1, writeOK)
	admitted := send("GET / HTTP/1.0\r\n")
	_, err := send("").Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	_, _ = fmt.Fprint(admitted, "\r\n")
	answer, _ := io.ReadAll(admitted)
	require.Contains(t, string(answer), "200 OK")
}
