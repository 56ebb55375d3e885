package testkit

import (
	"context"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/stretchr/testify/require"
)

const s3Bucket, s3Key, s3Secret = "hotpin", "test-key", "test-secret"

// S3Environment has the key of every S3 server started here.
var S3Environment = map[string]string{"AWS_ACCESS_KEY_ID": s3Key, "AWS_SECRET_ACCESS_KEY": s3Secret}

// S3 is a server with one bucket. It stops with the test.
type S3 struct {
	address string
	serve   func() (stop func())
	// Stop ends the server, which keeps its objects.
	Stop func()
}

// StartS3 starts a server on an address of this machine. It is versitygw, which checks signatures, if that is on PATH, and otherwise gofakes3.
func StartS3(t testing.TB, host string) *S3 {
	s := &S3{address: net.JoinHostPort(host, FreePort(t))}
	if program, err := exec.LookPath("versitygw"); err == nil {
		s.serve = versitygw(t, program, s.address)
	} else {
		s.serve = fakeS3(t, s.address)
	}
	s.Start()
	t.Cleanup(func() { s.Stop() })
	return s
}

// Start runs the server again after Stop, and returns once it answers.
func (s *S3) Start() { s.Stop = s.serve() }

// URL is what --blobs takes.
func (s *S3) URL(prefix string) string {
	return "s3://" + s3Bucket + "/" + prefix + "?region=us-east-1&endpoint=http://" + s.address
}

func fakeS3(t testing.TB, address string) func() func() {
	objects := s3mem.New()
	require.NoError(t, objects.CreateBucket(s3Bucket))
	handler := gofakes3.New(objects).Server()
	return func() func() {
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		server := &http.Server{Handler: handler, ReadHeaderTimeout: timeout}
		go server.Serve(listener) //nolint:errcheck // It always ends with an error.
		return func() { _ = server.Close() }
	}
}

func versitygw(t testing.TB, program, address string) func() func() {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, s3Bucket), 0o700))
	return func() func() {
		process := exec.Command(program, "--quiet", "--port", address, "--access", s3Key, "--secret", s3Secret, "posix", "--sidecar", t.TempDir(), dir)
		process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		require.NoError(t, process.Start())
		require.Eventually(t, func() bool {
			conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", address)
			return err == nil && conn.Close() == nil
		}, timeout, poll)
		return func() {
			_ = process.Process.Kill()
			_ = process.Wait()
		}
	}
}
