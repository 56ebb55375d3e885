package worker

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/reaper"
	pb "github.com/hotpin/hotpin/messages"
)

const source = `import os, signal
def f(value):
    if value == "block":
        print("blocked")
        signal.pause()
    if value == "garble":
        os.write(4, b"?" * 24)
    return value
`

func newReaper(t *testing.T) *reaper.Reaper {
	if testing.Short() {
		t.Skip("it starts Python")
	}
	children, err := reaper.New()
	require.NoError(t, err)
	t.Cleanup(children.Close)
	return children
}

func newSpec(t *testing.T) (_ Spec, printed <-chan string) {
	program, err := filepath.Abs("../../python/hotpin_worker.py")
	require.NoError(t, err)
	cmd := exec.Command("/usr/bin/python3", "-u", program) // It has NumPy, and no slow shim.
	cmd.Dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(cmd.Dir, "f.py"), []byte(source), 0o600))
	lines := make(chan string, 10)
	return Spec{
		Command:  cmd,
		Settings: workerproto.Settings{File: "f.py", Symbol: "f", Concurrency: 1, MaxPayload: 1 << 20},
		Serial:   true,
		Output:   Output{Emit: func(l []string) { lines <- strings.Join(l, "\n") }, Secrets: strings.NewReplacer()},
	}, lines
}

func load(t *testing.T, children *reaper.Reaper, spec Spec) *Worker {
	w, err := Start(children, spec)
	require.NoError(t, err)
	t.Cleanup(func() {
		w.Kill()
		w.Close()
	})
	ready, err := w.Receive()
	require.NoError(t, err)
	require.Equal(t, []workerproto.Frame{{Kind: workerproto.Ready}}, ready)
	return w
}

func start(t *testing.T) (w *Worker, printed <-chan string) {
	spec, printed := newSpec(t)
	return load(t, newReaper(t), spec), printed
}

// send sends one call for each JSON argument, with ids from first.
func send(t *testing.T, w *Worker, first uint64, args ...string) {
	require.Equal(t, len(args), w.Send(len(args), func(i int) workerproto.Frame {
		return workerproto.Frame{Kind: workerproto.Call, ID: first + uint64(i), Values: []*pb.Value{{Codec: pb.JSON, Data: []byte(args[i])}}}
	}))
}

func TestCallsAreTakenBackFromABlockedOrDeadWorker(t *testing.T) {
	for _, dead := range []bool{false, true} {
		t.Run("dead="+strconv.FormatBool(dead), func(t *testing.T) {
			w, printed := start(t)
			send(t, w, 1, "1", `"block"`, "3", strings.Repeat("4", 16_000))
			require.Equal(t, "blocked", <-printed)
			if dead {
				w.Kill()
				_, err := w.Receive()
				require.ErrorContains(t, err, "was killed by SIGKILL")
			}
			withdrawn, ended := w.TakeBack()
			assert.Equal(t, []uint64{3, 4}, withdrawn)
			require.Len(t, ended, 1, "the result before the blocked call does not wait for it")
			assert.Equal(t, "1", string(ended[0].Values[0].Data))
		})
	}
}

func TestRacedCallsAreNeitherLostNorDoubled(t *testing.T) {
	const batch = 50
	w, _ := start(t)
	for round := range uint64(400) {
		first, args := 1+round*batch, make([]string, batch)
		var want []uint64
		for i := range args {
			want = append(want, first+uint64(i))
			args[i] = strconv.FormatUint(want[i], 10)
		}
		send(t, w, first, args...)
		seen, replies := w.TakeBack()
		for {
			for _, r := range replies {
				require.Equal(t, strconv.FormatUint(r.ID, 10), string(r.Values[0].Data))
				seen = append(seen, r.ID)
			}
			if len(seen) >= batch {
				break
			}
			var err error
			replies, err = w.Receive()
			require.NoError(t, err)
		}
		slices.Sort(seen)
		require.Equal(t, want, seen)
	}
	assert.Len(t, w.slots.free, slotCount)
}

func TestAWorkerThatBreaksTheProtocolIsKilled(t *testing.T) {
	w, _ := start(t)
	send(t, w, 1, `"garble"`)
	_, err := w.Receive()
	require.ErrorIs(t, err, workerproto.ErrGarbled)
}
