package e2e

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// leaky is a function that puts the secret "hunter2" into every kind of failure.
const leaky = `import os, pathlib, hotpin

if pathlib.Path(os.environ["BREAK"]).exists():
    raise ImportError("hunter2")

def leak(how):
    if how == "crash":
        print("hunter2", flush=True)
        os._exit(1)
    if how == "stream":
        return items()
    if how == "unreadable":
        return Unreadable()
    if how == "nested":
        return hotpin.connect().lookup("leak")("raise")
    raise KeyError("hunter2")

def items():
    yield 1
    raise KeyError("hunter2")

class Unreadable:
    def __reduce__(self):
        return int, ("hunter2",)
`

const leakyApplication = `functions:
  leak: {code: "leaky.py:leak", retries: 0, concurrency: 2}
dags:
  chain:
    steps:
      first: {function: leak}
      second: {function: leak, args: [first]}
`

// checkRedaction needs a cluster whose variable BREAK names the gate broken.
func checkRedaction(t *testing.T, c *cluster, broken gate) {
	dir := t.TempDir()
	testkit.WriteFiles(t, dir, map[string]string{"leaky.py": leaky, "hotpin.yaml": leakyApplication})
	c.hotpin("deploy", filepath.Join(dir, "hotpin.yaml"))

	compare := func(method, path, body, shown string) {
		t.Helper()
		full, redacted := c.http(method, path, c.file.Token, "application/json", body), c.http(method, path, c.file.CallToken, "application/json", body)
		assert.Contains(t, full.body, "hunter2", path, body)
		assert.Equal(t, full.status, redacted.status, path, body)
		assert.Contains(t, redacted.body, shown, path, body)
		assert.NotRegexp(t, `hunter2|\.py`, redacted.body, path, body)
	}
	const keyError = `"exception":{"type":"KeyError"}`
	for _, row := range []struct{ function, how, shown string }{
		{"leak", `"raise"`, keyError},
		{"leak", `"stream"`, keyError},
		{"leak", `"nested"`, `"code":"raised"`},
		{"chain", `"raise"`, `"step":"first",` + keyError},
		{"chain", `"unreadable"`, `"code":"invalid"`},
		{"leak", `"crash"`, `"code":"crashed"`},
	} {
		compare(http.MethodPost, "/v1/call/"+row.function, row.how, row.shown)
		var job struct{ ID string }
		require.NoError(t, json.Unmarshal([]byte(c.http(http.MethodPost, "/v1/submit/"+row.function, c.file.CallToken, "application/json", row.how).body), &job))
		compare(http.MethodGet, "/v1/result/"+job.ID+"?wait=1m", "", row.shown)
	}

	compare(http.MethodPost, "/v1/call/leak", `"stream"`, "data: 1\n\nevent: error\n")

	c.open(broken)
	c.await("the function to fail to load", func() bool {
		return strings.Contains(c.post("leak", "application/json", `"crash"`).body, "load_failed")
	})
	compare(http.MethodPost, "/v1/call/leak", `"crash"`, `"code":"load_failed","exception":{"type":"ImportError"}`)

	scrape := c.http(http.MethodGet, "/metrics", c.file.MetricsToken, "", "").body
	assert.Contains(t, scrape, `outcome="raised"`)
	assert.NotRegexp(t, `hunter2|\.py`, scrape)
}

func checkRequirementPassword(t *testing.T, c *cluster) {
	var password atomic.Value
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, sent, _ := r.BasicAuth()
		password.Store(sent)
		http.NotFound(w, r)
	}))
	defer index.Close()

	wheel := strings.Replace(index.URL, "://", "://me:swordfish@", 1) + "/x-1-py3-none-any.whl"
	refusal := c.refused("deploy", fixtures+":echo", "--name=private", "--requirements=--no-index", "--requirements=x @ "+wheel)
	assert.Equal(t, "swordfish", password.Load())
	assert.Contains(t, refusal, "http://****@"+index.Listener.Addr().String())

	seen := map[string]string{"the deploy": refusal}
	for _, path := range []string{"/v1/status", "/v1/events", "/v1/logs/private", "/v1/explain/private", "/v1/activity/private", "/metrics"} {
		seen[path] = c.http(http.MethodGet, path, c.file.Token, "", "").body
	}
	assert.Contains(t, seen["/v1/logs/private"], "****")
	logs, _ := filepath.Glob(filepath.Join(home.Dir(c.home).Logs(), "*"))
	for _, path := range logs {
		text, _ := os.ReadFile(path)
		seen[path] = string(text)
	}
	for place, text := range seen {
		assert.NotContains(t, text, "swordfish", place)
	}
}

func checkUnknownHolder(t *testing.T, c *cluster) {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer port.Close()
	var dials atomic.Int32
	go func() {
		for connection, err := port.Accept(); err == nil; connection, err = port.Accept() {
			dials.Add(1)
			_ = connection.Close()
		}
	}()
	ref := pb.Reference{Key: pb.NewObjectKey(), Holder: "tcp://" + port.Addr().String()}
	const refusal = "no executor of this cluster is at"

	c.mapNumbers(c.Client, "echo", 100) // After these, the client calls the executor directly where it can.
	_, err = c.Call(c.ctx, "echo", ref)
	require.ErrorIs(t, err, pb.ErrLost)
	require.ErrorContains(t, err, refusal, "as an argument")

	c.hotpin("deploy", c.source("import hotpin\ndef fetch(key, holder): return hotpin.Ref(key, holder=holder).get()")+":fetch")
	_, err = c.Call(c.ctx, "fetch", ref.Key, ref.Holder)
	require.ErrorContains(t, err, refusal, "from inside a function")

	network, err := transport.New(c.file.Token, nil)
	require.NoError(t, err)
	defer network.Close()
	_, err = network.Schedulers(nil, c.file.Address).Request(c.ctx, &pb.Message{Body: &pb.Message_Get{Get: &pb.Get{Key: ref.Key, Holder: ref.Holder}}})
	require.ErrorContains(t, err, refusal, "at a scheduler")

	stored, err := c.Store().Put(c.ctx, "spilled", 0)
	require.NoError(t, err)
	stored.Holder = ref.Holder
	assert.Equal(t, "spilled", call[string](c, "echo", stored), "storage has what an executor left when it drained")
	assert.Zero(t, dials.Load())
}

func TestPlainHTTPStaysOnLoopbackUnlessAllowed(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	assert.Contains(t, c.up("--executors=0", "--bind=0.0.0.0", "--advertise=localhost"), "HTTP stays on loopback")
	assert.Regexp(t, "^curve://localhost:.* http://127.0.0.1:", c.file.Address+" "+c.file.HTTP)
	assert.Equal(t, c.file.HTTP, c.member("scheduler-1").Http, "that is the address that it has bound")
	assert.Contains(t, c.hotpin("dashboard", "--no-open"), c.file.HTTP+"/#pass=")
	const remedy = "set --tls-cert and --tls-key, or set --allow-plain-http"
	assert.Contains(t, c.refused("scheduler", "--listen=tcp://127.0.0.1:0", "--http=0.0.0.0:0"), remedy)
	assert.Contains(t, c.refused("allocator", "--listen=0.0.0.0:0"), remedy)
	c.hotpin("down")

	assert.NotContains(t, c.up("--executors=0", "--bind=0.0.0.0", "--advertise=localhost", "--allow-plain-http"), "HTTP stays")
	assert.Contains(t, c.get("/v1/status"), `"http":"http://0.0.0.0:`)
	assert.Empty(t, c.member("scheduler-1").Warnings)
	assert.NotContains(t, c.refused("dashboard", "--no-open"), "#pass=")
	assert.Contains(t, c.hotpin("dashboard", "--no-open", "--allow-plain-http"), "#pass=")
}
