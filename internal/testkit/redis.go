// Package testkit starts the real parts that tests in several packages need: Redis, S3, a small disk, a certificate and systemd's socket.
package testkit

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
)

// Password is that of every Redis server started here.
const Password = "redis-secret"

const timeout, poll = time.Minute, 10 * time.Millisecond

func init() { logging.Disable() } // Otherwise each poll of a server that is starting would be in a failed test's output.

// Redis is a server on loopback, with its data in a temporary folder. It stops with the test.
type Redis struct {
	Port string
	// Replicas are the servers that [Redis.StartReplica] has started.
	Replicas []*Redis

	t       testing.TB
	command []string
	process *exec.Cmd
}

// StartRedis starts a server that has the settings for durability, unless flags undo them. It skips a short test.
func StartRedis(t testing.TB, flags ...string) *Redis {
	if testing.Short() {
		t.Skip("it starts Redis")
	}
	r := &Redis{t: t, Port: FreePort(t)}
	r.command = append([]string{
		"redis-server", "--bind", "127.0.0.1", "--port", r.Port, "--dir", t.TempDir(), "--requirepass", Password, "--masterauth", Password,
		"--appendonly", "yes", "--appendfsync", "always", "--save", "", "--repl-diskless-sync-delay", "0",
	}, flags...)
	r.Start()
	return r
}

// StartRedisWithTLS returns the URL of a server that has a certificate.
func StartRedisWithTLS(t *testing.T, certificate Certificate) string {
	port := FreePort(t)
	StartRedis(t, "--tls-port", port, "--tls-cert-file", certificate.File, "--tls-key-file", certificate.KeyFile, "--tls-auth-clients", "no")
	return "rediss://:" + Password + "@127.0.0.1:" + port
}

// StartReplica starts a replica of the server, and returns once it is following.
func (r *Redis) StartReplica() *Redis {
	replica := StartRedis(r.t, "--replicaof", "127.0.0.1", r.Port)
	r.Replicas = append(r.Replicas, replica)
	direct := r.client(Password)
	defer direct.Close()
	require.Eventually(r.t, func() bool {
		ctx := r.t.Context()
		return direct.Publish(ctx, "ready", "").Err() == nil && int(direct.Wait(ctx, len(r.Replicas), time.Second).Val()) == len(r.Replicas)
	}, timeout, poll)
	return replica
}

// StartSentinel starts a primary, a replica and a Sentinel, and returns the URL of the three.
func StartSentinel(t *testing.T) (url string, primary *Redis) {
	primary = StartRedis(t)
	primary.StartReplica()

	sentinel := &Redis{t: t, Port: FreePort(t)}
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `bind 127.0.0.1
port %s
sentinel monitor main 127.0.0.1 %s 1
sentinel auth-pass main %s
sentinel down-after-milliseconds main 2000
sentinel failover-timeout main 5000
`, sentinel.Port, primary.Port, Password), 0o600))
	sentinel.command = []string{"redis-sentinel", config}
	sentinel.Start()
	asked := redis.NewSentinelClient(&redis.Options{Addr: "127.0.0.1:" + sentinel.Port})
	defer asked.Close()
	require.Eventually(t, func() bool {
		replicas := asked.Replicas(t.Context(), "main").Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	}, timeout, poll)
	return "redis://127.0.0.1:" + sentinel.Port + "?master_name=main&password=" + Password, primary
}

// URL is what --store takes.
func (r *Redis) URL() string { return "redis://:" + Password + "@127.0.0.1:" + r.Port }

func (r *Redis) client(password string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + r.Port, Password: password, MaxRetries: -1, DialerRetries: 1})
}

// Do runs one command.
func (r *Redis) Do(command ...any) {
	client := r.client(Password)
	defer client.Close()
	require.NoError(r.t, client.Do(r.t.Context(), command...).Err())
}

// Info returns a section of what the server says about itself.
func (r *Redis) Info(section string) string {
	client := r.client(Password)
	defer client.Close()
	return client.Info(r.t.Context(), section).Val()
}

// Start runs the server, on the data that it had, and returns once it answers.
func (r *Redis) Start() {
	r.process = exec.Command(r.command[0], r.command[1:]...)
	r.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(r.t, r.process.Start(), "`make test` installs Redis")
	r.t.Cleanup(r.Kill)
	require.Eventually(r.t, func() bool {
		client := r.client("")
		defer client.Close()
		err := client.Ping(context.Background()).Err()
		_, answered := errors.AsType[redis.Error](err)
		return err == nil || answered
	}, timeout, poll)
}

// Signal sends the server a signal, such as SIGSTOP.
func (r *Redis) Signal(signal os.Signal) { require.NoError(r.t, r.process.Process.Signal(signal)) }

// Kill ends the server with SIGKILL.
func (r *Redis) Kill() {
	_ = r.process.Process.Kill()
	_ = r.process.Wait()
}

// FreePort returns a port from below the range that the kernel hands out, so
// that it stays free while a server starts or restarts.
func FreePort(t testing.TB) string {
	for {
		port := strconv.Itoa(20000 + (os.Getpid()*97+int(lastPort.Add(1)))%10000)
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			require.NoError(t, l.Close())
			return port
		}
	}
}

var lastPort atomic.Int32
