package engine_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	"github.com/hotpin/hotpin/storage/engine"
)

func TestWithSentinelAChangeThatNoReplicaCanTakeIsNotMade(t *testing.T) {
	t.Parallel()
	url, primary := testkit.StartSentinel(t)
	replica, s := primary.Replicas[0], openRedis(t, url, nil)
	defer s.Close()
	checkRefusal := func(when string) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, s.Commit(ctx, engine.Change{Urgent: true, Writes: engine.Values{"key": {1}}}), engine.ErrNoReplica, when)
		assert.Nil(t, s.get(t, "key")[0], when)

		holder, err := s.Lease(t.Context(), "a", "", time.Hour)
		require.NoError(t, err, when)
		assert.Equal(t, "a", holder)
		require.NoError(t, s.Commit(t.Context(), engine.Change{Provisional: true, Writes: engine.Values{"epoch": []byte(when)}}), when)
	}

	replica.Signal(syscall.SIGSTOP)
	checkRefusal("frozen")
	replica.Kill()
	checkRefusal("gone")
	require.ErrorIs(t, s.Commit(t.Context(), engine.Change{}), engine.ErrNoReplica, "what was read may not last either")

	primary.Do("CONFIG", "SET", "repl-diskless-sync-delay", "3600")
	replica.Start()
	require.Eventually(t, func() bool { return strings.Contains(primary.Info("replication"), "wait_bgsave") }, time.Minute, 10*time.Millisecond)
	checkRefusal("resyncing")

	primary.Do("CONFIG", "SET", "repl-diskless-sync-delay", "0")
	require.Eventually(t, func() bool {
		return s.Commit(t.Context(), engine.Change{Adds: map[string]int64{"made": 1}}) == nil
	}, time.Minute, 10*time.Millisecond)
	copied := openRedis(t, replica.URL(), nil)
	defer copied.Close()
	assert.Equal(t, "1", string(copied.get(t, "made")[0]))
}

func TestRedisIsNotSentAChangeAgainWhenItsAnswerIsLost(t *testing.T) {
	t.Parallel()
	server := testkit.StartRedis(t)
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer proxy.Close()
	var loseAnswer atomic.Bool
	go func() {
		for client, err := proxy.Accept(); err == nil; client, err = proxy.Accept() {
			go relay(client, "127.0.0.1:"+server.Port, &loseAnswer)
		}
	}()
	s := openRedis(t, "redis://:"+testkit.Password+"@"+proxy.Addr().String(), nil)
	defer s.Close()

	for _, size := range []int{1, 1 << 20} {
		change := engine.Change{Writes: numbered("value", 1, size), Adds: map[string]int64{"made": 1}}
		require.NoError(t, s.Commit(t.Context(), change))
		loseAnswer.Store(true)
		require.ErrorContains(t, s.Commit(t.Context(), change), "Redis hung up")
	}
	assert.Equal(t, "4", string(s.get(t, "made")[0]))
}

// relay joins a client to a server, until it is told to hang up in place of an answer that a change was made.
func relay(client net.Conn, address string, loseAnswer *atomic.Bool) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	answer := make([]byte, 64<<10)
	for {
		n, err := server.Read(answer)
		if err != nil || bytes.Contains(answer[:n], []byte(":1\r\n")) && loseAnswer.Swap(false) {
			return
		}
		_, _ = client.Write(answer[:n])
	}
}
