package e2e

import (
	"context"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

func TestBadInputHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.env = []string{"HOTPIN_TOKEN=a-token-that-must-not-be-seen"}
	c.up("--heartbeat-timeout=1m")
	c.deploy("echo")
	c.hotpin("deploy", "testdata/functions/unruly.py:unruly")
	network, err := transport.New(c.file.Token, nil)
	require.NoError(t, err)
	defer network.Close()
	status, err := c.Status(c.ctx)
	require.NoError(t, err)

	c.checkRefusals(network)
	c.checkUnrulyWorker()
	c.checkDepth()
	c.checkTokenIsUnseen()
	for _, member := range status.Members {
		c.sendNonsense(network, member)
	}

	assert.Equal(t, 1, call[int](c, "echo", 1))
	c.hotpin("status", "--json")
	c.hotpin("events", "--json")
	for _, member := range status.Members {
		assert.Less(t, c.peakMemory(member), uint64(1<<30), member.Name)
	}
}

func (c *cluster) peakMemory(member *pb.MemberSummary) uint64 {
	process, err := procfs.NewProc(int(member.Pid))
	require.NoError(c.t, err, "%s has died", member.Name)
	usage, err := process.NewStatus()
	require.NoError(c.t, err)
	return usage.VmHWM
}

func (c *cluster) checkRefusals(network *transport.Network) {
	scheduler, err := network.Dial(c.ctx, c.file.Address, transport.Handler{})
	require.NoError(c.t, err)
	long, one := strings.Repeat("x", 1<<20), []*pb.Value{{Codec: pb.Bytes}}
	deploy := &pb.Message_Deploy{Deploy: &pb.Deploy{Functions: []*pb.Function{{Name: "f", File: "f.py", Symbol: "f"}}}}
	for says, request := range map[string]*pb.Message{
		"pass them as one list": {Values: slices.Repeat(one, limit.Values+1), Body: &pb.Message_Call{Call: &pb.Call{Function: "echo"}}},
		"the routing key is":    {Body: &pb.Message_Call{Call: &pb.Call{Function: "echo", Key: long}}},
		"shorten its names":     {Body: &pb.Message_GetLogs{GetLogs: &pb.GetLogs{Function: long}}},
		"not UTF-8":             {Body: &pb.Message_GetLogs{GetLogs: &pb.GetLogs{Function: "\xff"}}},
		"not a ZIP archive":     {Values: one, Body: deploy},
	} {
		_, err := scheduler.Request(c.ctx, request)
		require.ErrorContains(c.t, err, says)
	}
	refused := c.http(http.MethodGet, "/healthz", "", "", "", "X-Long", long[:2*limit.HTTPHeaderBytes])
	assert.Equal(c.t, http.StatusRequestHeaderFieldsTooLarge, refused.status)
}

func (c *cluster) checkUnrulyWorker() {
	_, err := c.Call(c.ctx, "unruly", "raise")
	require.ErrorContains(c.t, err, "bytes left out")
	assert.Less(c.t, pb.AsError(err).SizeVT(), 4*limit.ExceptionTextBytes)
	assert.Equal(c.t, "false ids", call[string](c, "unruly", "false ids"))
}

func (c *cluster) checkDepth() {
	source := c.source("import hotpin\ndef down(n): return n and hotpin.connect().lookup('down').submit(n - 1).result()")
	c.hotpin("deploy", source+":down", "--concurrency=200", "--max-replicas=1")
	assert.Zero(c.t, call[int](c, "down", limit.CallDepth))
	_, err := c.Call(c.ctx, "down", limit.CallDepth+1)
	require.ErrorContains(c.t, err, "calls are nested 100 deep")
}

func (c *cluster) checkTokenIsUnseen() {
	seen := map[string]string{"a worker's environment": call[string](c, "unruly", "surroundings"), "the metrics": c.get("/metrics")}
	c.await("the printed environment", func() bool { return strings.Contains(c.hotpin("logs", "unruly"), "HOTPIN_HOME") })
	for _, command := range []string{"status --json", "events --json", "logs unruly"} {
		seen[command] = c.hotpin(strings.Fields(command)...)
	}
	logs, _ := filepath.Glob(filepath.Join(home.Dir(c.home).Logs(), "*"))
	require.NotEmpty(c.t, logs)
	for _, path := range logs {
		text, _ := os.ReadFile(path)
		seen[path] = string(text)
	}
	for _, pid := range c.processes() {
		process, _ := procfs.NewProc(pid)
		args, _ := process.CmdLine()
		seen["a command line"] += strings.Join(args, " ")
	}
	for place, text := range seen {
		assert.NotContains(c.t, text, c.file.Token, place)
		assert.NotContains(c.t, text, c.file.CallToken, place)
	}
}

// sendNonsense sends a member every kind of message, first empty and then with random contents.
func (c *cluster) sendNonsense(network *transport.Network, member *pb.MemberSummary) {
	peer, err := network.Dial(c.ctx, member.Address, transport.Handler{})
	require.NoError(c.t, err)
	defer peer.Close()
	random := rand.New(rand.NewPCG(1, 2))
	kinds := (&pb.Message{}).ProtoReflect().Descriptor().Oneofs().ByName("body").Fields()
	peer.Send(&pb.Message{})
	for round := range 20 {
		for i := range kinds.Len() {
			m := &pb.Message{Id: uint64(round%2) * (1<<32 + random.Uint64N(1<<32))}
			if body := m.ProtoReflect().Mutable(kinds.Get(i)).Message(); round > 1 {
				scramble(body, random, 4)
				m.Values = slices.Repeat([]*pb.Value{{Codec: pb.Codec(random.IntN(8)), Data: []byte("1")}}, random.IntN(3))
			}
			if report := m.GetReport(); report.GetMember() != nil {
				report.Protocol, report.Epoch, report.Member.Address = pb.Protocol, 0, "" // So that it is read, and nobody is dialled.
			}
			if m.GetTakeLease() == nil || round <= 1 { // Whoever has the token may lead.
				peer.Send(m)
			}
		}
	}
	ctx, cancel := context.WithTimeout(c.ctx, waitTimeout)
	defer cancel()
	_, err = peer.Request(ctx, &pb.Message{Body: &pb.Message_GetMetrics{GetMetrics: &pb.GetMetrics{}}})
	require.NoError(c.t, err, member.Name)
}

// scramble sets about half of a message's fields. No string is an address, or names anything that the cluster has.
func scramble(m protoreflect.Message, random *rand.Rand, depth int) {
	value := func(field protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
		n := []int64{0, 1, 2, 3, -1, 1 << 30}[random.IntN(6)]
		switch blank.Interface().(type) {
		case protoreflect.Message:
			scramble(blank.Message(), random, depth-1)
		case string:
			return protoreflect.ValueOf([]string{"", "a", "b", "c", "é\x00/..", "\xff"}[random.IntN(6)])
		case bool:
			return protoreflect.ValueOf(true)
		case protoreflect.EnumNumber:
			return protoreflect.ValueOf(protoreflect.EnumNumber(random.IntN(field.Enum().Values().Len() + 1)))
		case int64:
			return protoreflect.ValueOf(n)
		case uint32:
			return protoreflect.ValueOf(uint32(n))
		case uint64:
			return protoreflect.ValueOf(uint64(n))
		case float64:
			return protoreflect.ValueOf(1 / float64(n))
		}
		return blank
	}
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len() && depth > 0; i++ {
		switch field := fields.Get(i); {
		case random.IntN(2) == 0:
		case field.IsMap():
			entries := m.Mutable(field).Map()
			entries.Set(protoreflect.ValueOf("a").MapKey(), value(field.MapValue(), entries.NewValue()))
		case field.IsList():
			list := m.Mutable(field).List()
			for range 1 + random.IntN(2) {
				list.Append(value(field, list.NewElement()))
			}
		default:
			m.Set(field, value(field, m.NewField(field)))
		}
	}
}
