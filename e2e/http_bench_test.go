package e2e

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// BenchmarkRatioHTTP compares the time for each call of a Python echo on two replicas, over 64
// connections, with that of a bare Go handler. Twice the time is half the calls a second.
func BenchmarkRatioHTTP(b *testing.B) {
	c := upViaScheduler(b)
	c.deployFixed("same", identity, "same", 2)
	bare := startBareHTTP(b)
	compare(b, 1/0.6,
		func() time.Duration {
			return postFromMany(b, strings.TrimPrefix(c.file.HTTP, "http://"), c.file.Token)
		},
		func() time.Duration { return postFromMany(b, bare, c.file.Token) })
}

func startBareHTTP(t testing.TB) (address string) {
	program := filepath.Join(t.TempDir(), "barehttp")
	said, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./testdata/barehttp").CombinedOutput()
	require.NoError(t, err, "%s", said)
	server := exec.CommandContext(t.Context(), program)
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	_, err = fmt.Fscanln(output, &address)
	require.NoError(t, err)
	return address
}

// postFromMany keeps a request in flight on each connection, and returns the time that the server took for each call.
func postFromMany(t testing.TB, address, token string) time.Duration {
	const connections, calls, size = 64, 50_000, 64
	head := fmt.Sprintf("POST /v1/call/same HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n"+
		"Content-Type: application/octet-stream\r\nContent-Length: %d\r\n\r\n", address, token, size)
	open := make([]net.Conn, connections)
	for i := range open {
		connection, err := net.Dial("tcp", address)
		require.NoError(t, err)
		defer connection.Close()
		require.NoError(t, connection.SetDeadline(time.Now().Add(waitTimeout)))
		open[i] = connection
	}
	var posters errgroup.Group
	var last atomic.Uint64
	began := time.Now()
	for _, connection := range open {
		posters.Go(func() error {
			request, answer, responses := append([]byte(head), make([]byte, size)...), make([]byte, size), bufio.NewReader(connection)
			body := request[len(head):]
			for n := last.Add(1); n <= calls; n = last.Add(1) {
				binary.BigEndian.PutUint64(body, n)
				if _, err := connection.Write(request); err != nil {
					return err
				}
				if err := readResponse(responses, answer); err != nil {
					return err
				}
				if !bytes.Equal(answer, body) {
					return fmt.Errorf("call %d returned %q", n, answer)
				}
			}
			return nil
		})
	}
	require.NoError(t, posters.Wait())
	return time.Since(began) / calls
}

// readResponse reads a success with a body of a known size. The client of net/http costs
// as much as a bare handler does, and on shared CPUs would bring any two servers closer.
func readResponse(from *bufio.Reader, body []byte) error {
	line, err := from.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 200 ")) {
		return fmt.Errorf("the response began %q", line)
	}
	for err == nil && string(line) != "\r\n" {
		line, err = from.ReadSlice('\n')
	}
	if err == nil {
		_, err = io.ReadFull(from, body)
	}
	return err
}
