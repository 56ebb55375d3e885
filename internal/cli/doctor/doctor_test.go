package doctor

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

func TestEachCheckOfTheMachineCanGoEitherWay(t *testing.T) {
	private, open := t.TempDir(), t.TempDir()
	testkit.WriteFiles(t, open, map[string]string{"token": "secret"})
	require.NoError(t, errors.Join(os.Chmod(open, 0o777), os.Chmod(filepath.Join(open, "token"), 0o644)))
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	brokenDriver := func(context.Context, string, ...string) ([]byte, error) { return nil, errors.New("exit status 9") }
	withPython := python(t.Context())
	t.Setenv("PATH", private)

	for _, c := range []struct {
		good, bad Finding
		state     State
		remedy    string
	}{
		{withPython, python(t.Context()), Fail, "Python 3.9"},
		{stateFolder(home.Dir(private + "/not/yet")), stateFolder(home.Dir(open + "/token")), Fail, "HOTPIN_HOME"},
		{stateFolder(home.Dir(private)), stateFolder(home.Dir(open)), Fail, "chmod 700 " + open},
		{secrets(home.Dir(private)), secrets(home.Dir(open)), Fail, "chmod 600 " + open + "/token"},
		{diskSpace(2 << 30), diskSpace(500 << 20), Warn, "another disk"},
		{diskSpace(2 << 30), diskSpace(freeSpace(private + "/none")), Fail, "another disk"},
		{openFiles(65536), openFiles(1024), Warn, "ulimit"},
		{sharedMemory(1 << 30), sharedMemory(64 << 20), Warn, "--shm-size"},
		{cpus(topology.Limits{Usable: 2}), cpus(topology.Limits{Usable: 1}), Warn, "two or more"},
		{gpus(gpu.Find(t.Context(), brokenDriver, []string{})), gpus(gpu.Find(t.Context(), brokenDriver, []string{"0"})), Warn, "nvidia-smi"},
		{port("127.0.0.1:0"), port(taken.Addr().String()), Fail, "--port"},
	} {
		assert.Equal(t, OK, c.good.State, c.good)
		assert.Equal(t, c.state, c.bad.State, c.bad)
		assert.Contains(t, c.bad.Remedy, c.remedy)
	}
}

func TestWhatAStatusShows(t *testing.T) {
	troubles := func(status *pb.Status, hasPools bool) (all []string) {
		for _, f := range diagnose(status, hasPools) {
			if f.State != OK {
				all = append(all, string(f.State)+" "+f.Check+": "+f.Detail)
			}
		}
		return all
	}
	status := &pb.Status{Members: []*pb.MemberSummary{{Tier: "monitor"}, {Tier: "scheduler"}}}
	assert.Equal(t, []string{"fail leader: none", "fail storage tier: 0 members", "fail executor tier: 0 members"}, troubles(status, false))

	status.Members = append(status.Members, &pb.MemberSummary{Name: "m", Tier: "monitor", Leader: true}, &pb.MemberSummary{Tier: "storage"})
	assert.Empty(t, troubles(status, true))

	status.Members = append(status.Members, &pb.MemberSummary{Name: "e", Tier: "executor", Threads: make([]*pb.ThreadSummary, 1), Warnings: []string{"it is odd; mend it"}})
	status.Functions = []*pb.FunctionSummary{
		{Name: "hot", Replicas: make([]*pb.ReplicaSummary, 1), Unmet: 2, Limit: "no thread is free"},
		{Name: "bad", State: "failed", Error: "Traceback:\n  …\nKeyError: 1\n"},
	}
	assert.Equal(t, []string{
		"warn threads: 0 of 1 free", "warn member: e: it is odd",
		"warn function: hot needs 2 more replicas: no thread is free", "fail function: bad has failed: KeyError: 1",
	}, troubles(status, false))
}
