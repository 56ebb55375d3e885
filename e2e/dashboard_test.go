package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/dashboard"
)

const (
	markup = `</script><img src=x onerror=alert(1)><i>&amp;`

	speakers = `
def say(text):
    print(text)
    raise ValueError(text)

def spell(word):
    yield from word
    yield b"raw"
    raise ValueError("out of letters")
`
)

// TestDashboard shares one browser among all its checks, and gives each a new tab.
func TestDashboard(t *testing.T) {
	healthy, _ := startWithGPUs(t)
	browser := startChromium(t)
	check := func(c *cluster, name string, check func(*testing.T, *cluster, *chromium)) {
		c.subtest(name, func(t *testing.T, c *cluster) { check(t, c, browser) })
	}
	check(healthy, "signs in", checkDashboardSignIn)
	check(healthy, "the command keeps the pass off command lines", checkDashboardCommand)
	check(healthy, "asks nothing while hidden", checkDashboardHidden)
	check(healthy, "follows the cluster", checkDashboardFollows)
	check(healthy, "another origin can do nothing through it", checkDashboardOtherOrigin)
	healthy.deploy("echo")
	check(healthy, "calls functions and keeps their text as text", checkDashboardCalls)
	check(healthy, "compares a canary", checkDashboardCanary)
	check(healthy, "draws a DAG", checkDashboardDag)
	check(healthy, "lists and retries jobs", checkDashboardJobs)
	check(healthy, "shows a departure and says when it is not live", checkDashboardOutage)

	faulty, dir := newCluster(t), t.TempDir()
	testkit.WriteFiles(t, dir, map[string]string{
		"nvidia-smi":   "#!/bin/sh\nexit 1",
		"cluster.yaml": "pools: [{name: p, provider: process, min_nodes: 1, sizes: [{name: small, threads: 2}]}]",
	})
	require.NoError(t, os.Chmod(filepath.Join(dir, "nvidia-smi"), 0o700))
	faulty.env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "CUDA_VISIBLE_DEVICES=0"}
	faulty.up("--config=" + filepath.Join(dir, "cluster.yaml"))
	check(faulty, "says what is wrong", checkDashboardFaults)
	check(faulty, "shows dedicated cores", checkDashboardCores)
	check(faulty, "pages through 1000 functions and shows pools", checkDashboardManyFunctions)
}

func checkDashboardCommand(t *testing.T, c *cluster, chromium *chromium) {
	dir := t.TempDir()
	testkit.WriteFiles(t, dir, map[string]string{"xdg-open": "#!/bin/sh\necho \"$*\" >\"${0%/*}/opened\""})
	c.env = []string{"PATH=" + dir, "TMPDIR=" + dir, "HOTPIN_HOME=" + dir, "HOTPIN_ADDRESS=" + c.file.Address, "HOTPIN_TOKEN=" + c.file.Token}
	assert.Contains(t, c.hotpin("dashboard"), "No browser opened here")

	require.NoError(t, os.Chmod(filepath.Join(dir, "xdg-open"), 0o700))
	link := strings.TrimSpace(c.hotpin("dashboard"))
	pass, ok := strings.CutPrefix(link, c.file.HTTP+"/#pass=")
	require.True(t, ok, link)
	assert.True(t, dashboard.IsPass(c.file.Token, pass, time.Now().Add(11*time.Hour)))
	assert.False(t, dashboard.IsPass(c.file.Token, pass, time.Now().Add(12*time.Hour)))
	opened, err := os.ReadFile(filepath.Join(dir, "opened"))
	require.NoError(t, err)
	assert.NotContains(t, string(opened), pass)
	redirect := strings.TrimSpace(string(opened))
	file, err := os.Stat(strings.TrimPrefix(redirect, "file://"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, file.Mode().Perm())

	b := chromium.newTab(c)
	b.do(chromedp.Navigate(redirect), chromedp.WaitVisible(chromedp.CSS(".totals")))
	assert.NotContains(t, evaluate[string](b, "location.href"), pass)
	b.takeActivity() // Forget the request for the redirecting file, which is not the dashboard's.
	b.do(chromedp.Reload())
	b.sees(".pulse", "Live")
}

func checkDashboardSignIn(t *testing.T, c *cluster, chromium *chromium) {
	b := chromium.newTab(c)
	b.do(chromedp.Navigate(c.file.HTTP + "/#pass=" + dashboard.NewPass(c.file.Token, time.Now())))
	b.sees(".sign-in", "has expired")
	b.isLegible()
	signIn := func(token string) { b.do(chromedp.KeyEvent(token + "\r")) } // The field has the focus each time.
	signIn("wröng")
	b.sees(".sign-in", "not this cluster's token")
	signIn(c.file.CallToken)
	b.sees(".sign-in", "can only call")
	signIn(c.file.Token)
	b.sees(".empty", "No function is deployed")
	b.isLegible()
	b.visit("view=jobs", "Jobs")
	b.sees(".empty", "No job is stored")
	assert.Empty(t, evaluate[string](b, "document.cookie"))

	b.activate("button", "Sign out")
	b.sees("h1", "Sign in")
	assert.NotContains(t, evaluate[string](b, "JSON.stringify(sessionStorage)"), c.file.Token)
}

func checkDashboardCanary(t *testing.T, c *cluster, chromium *chromium) {
	c.deploy("echo", "--name=tried")
	c.deploy("echo", "--name=tried", "--canary=25%")
	c.mapNumbers(c.Client, "tried", 100)
	b := chromium.openDashboard(c, "function=tried")
	b.sees("[aria-label=Canary] tr:last-child td", "0 (0%)")
	assert.Equal(t, []string{"75%", "25%"}, b.texts("[aria-label=Canary] td:nth-child(2)"))
	b.isLegible()
	c.hotpin("delete", "tried")
}

// checkDashboardOutage stops the cluster.
func checkDashboardOutage(t *testing.T, c *cluster, chromium *chromium) {
	c.hotpin("drain", "executor-1")
	b := chromium.openDashboard(c, "view=events&kind=departure")
	b.sees(".timeline", "Acknowledged by")
	assert.Equal(t, []string{"departure"}, b.texts(".timeline .badge"))
	b.isLegible()

	monitor := c.member("monitor-1").Pid
	c.signal(monitor, syscall.SIGSTOP)
	b.sees("[role=alert]", "What you see is from")
	b.sees(".pulse", "Not live")
	c.signal(monitor, syscall.SIGCONT)
	b.sees(".pulse", "Live")
	assert.Equal(t, []string{""}, b.texts("[role=alert]"))

	c.hotpin("down")
	b.sees("[role=alert]", "The scheduler cannot be reached")
	b.activate("button", "Sign out")
	b.sees("h1", "Sign in")
}

func checkDashboardFollows(t *testing.T, c *cluster, chromium *chromium) {
	b := chromium.openDashboard(c, "view=nodes")
	b.sees(`[aria-label="Other members"]`, "monitor-1leader")
	c.deployAs("half", "at_import", "--gpus=0.5", "--min-replicas=1")
	c.deploy("work", "--min-replicas=1", "--max-replicas=1")
	b.sees(`[aria-label=Threads] a.slot`, "work")
	b.sees(`[aria-label="GPU 0"]`, "Test · 37% busy · 1 GiB of 8 GiB")
	b.sees(`[aria-label="GPU 0"] a.slot`, "50% share")
	b.sees(`[aria-label=Cores]`, "shared")
	b.isLegible()

	b.activate("a.slot", "work")
	b.sees("[aria-label=Scaling]", "Has1 replica")
	b.tabTo("textarea", "")
	b.press("[1, 2]" + kb.ArrowLeft)
	g := c.gate()
	waits := []func() (string, error){c.background(c.Client, "work", g), c.background(c.Client, "work", g), c.background(c.Client, "work", g)}
	b.sees("[aria-label=Queue] .legend", "1 running2 queued")
	b.press("0")
	assert.Equal(t, "[1, 20]", evaluate[string](b, "document.activeElement.value"), "an update keeps the focus, the text and the caret")

	evaluate[bool](b, `getSelection().selectAllChildren(document.querySelector("h1")), true`)
	c.open(g)
	for _, wait := range waits {
		_, err := wait()
		require.NoError(t, err)
	}
	b.sees("[aria-label=Queue] .legend", "0 running0 queued")
	assert.Equal(t, "work", evaluate[string](b, "getSelection().toString()"))
	b.until(`document.querySelector("[aria-label=Latency] .line").getAttribute("d")`)
	b.isLegible()

	b.tabTo(`[aria-label="Queue over time"]`, "")
	b.press(kb.Home)
	b.until(`document.activeElement.ariaValueNow === "0"`)
	for at := 1; !strings.Contains(evaluate[string](b, "document.activeElement.ariaValueText"), "1 running, 2 queued"); at++ {
		b.press(kb.ArrowRight)
		b.until(`document.activeElement.ariaValueNow === "%d"`, at)
	}

	b.visit("", "Overview")
	b.sees(`[aria-label="Busiest functions"]`, "work")
	b.isLegible()
}

func checkDashboardCores(t *testing.T, c *cluster, chromium *chromium) {
	if topology.Here.Limits().Usable < 2 {
		t.Skip("this machine has no CPU to dedicate")
	}
	c.deploy("echo", "--cpus=1", "--min-replicas=1")
	core := c.awaitReplicas("echo", 1)[0].Cpus[0]
	chromium.openDashboard(c, "view=nodes").sees("[aria-label=Cores] a.slot", fmt.Sprint("echocore ", core))
	c.hotpin("delete", "echo")
}

func checkDashboardCalls(t *testing.T, c *cluster, chromium *chromium) {
	file := c.source(speakers)
	c.hotpin("deploy", file+":say")
	c.hotpin("deploy", file+":spell")
	b := chromium.openDashboard(c, "")

	b.call("echo", "12345678901234567890")
	b.sees(".result", "12345678901234567890")
	b.call("echo", "{oops")
	b.sees(".outcome", "invalid")
	b.do(chromedp.SetUploadFiles(chromedp.CSS("[type=file]"), []string{file}))
	b.sees(".call label", "function.py")
	b.do(chromedp.Click(chromedp.CSS(".call .primary")))
	b.sees(".result", fmt.Sprint(len(speakers), " bytesDownload"))

	b.call("spell", `"ab"`)
	b.sees(".outcome", "raised3 items")
	assert.Equal(t, []string{`"a"`, `"b"`, "3 bytes"}, b.texts(".result samp")[:3])
	b.sees(".result", "out of letters")

	g := c.gate()
	b.call("work", strconv.Quote(string(g)))
	c.awaitStarted(g, 1)
	b.activate("button", "Cancel")
	b.sees(".outcome", "cancelled")
	c.open(g)

	b.call("say", strconv.Quote(markup+strings.Repeat("w", 300)))
	for _, place := range []string{".result", `[aria-label="Recent errors"]`, "[aria-label=Logs]"} {
		b.sees(place, markup)
	}
	assert.Empty(t, b.texts("img, i"))
	b.isLegible()
	b.call("say", `"again"`)
	b.sees("[aria-label=Logs]", "again")
	assert.Equal(t, 1, strings.Count(b.texts("[aria-label=Logs]")[0], markup+"w"), "a line is shown once")

	b.visit("function="+url.QueryEscape(markup), markup)
	assert.Empty(t, b.texts("img, i"))
}

func checkDashboardFaults(t *testing.T, c *cluster, chromium *chromium) {
	name := "größe_" + strings.Repeat("w", 50)
	c.refused("deploy", c.source("raise RuntimeError(%q)", markup)+":f", "--name="+name)
	b := chromium.openDashboard(c, "")
	b.sees(".notice", "executor-1: GPUs cannot be found")
	b.sees(".notice", markup)
	b.sees(".timeline", markup)
	assert.Empty(t, b.texts("img, i"))
	b.isLegible()

	b.activate(".notice a", name)
	b.sees(".heading", name+"failed")
	b.sees("[aria-label=Scaling]", "Has0 replicas")
	b.isLegible()
	c.hotpin("delete", name)
	b.sees("main", "No function has this name")
	b.sees(".pulse", "Live")
}

func checkDashboardDag(t *testing.T, c *cluster, chromium *chromium) {
	c.hotpin("deploy", c.source("def join(*parts): return parts")+":join")
	after := func(step string) *pb.Input { return &pb.Input{Source: &pb.Input_Step{Step: step}} }
	_, err := c.Deploy(c.ctx, client.Deployment{Name: "diamond", Dag: &pb.Dag{Steps: []*pb.Step{
		{Name: "last", Function: "join", Inputs: []*pb.Input{after("left"), after("right"), after("first")}},
		{Name: "left", Function: "echo", Inputs: []*pb.Input{after("first")}},
		{Name: "right", Function: "echo", Inputs: []*pb.Input{after("first")}},
		{Name: "first", Function: "echo", Inputs: []*pb.Input{{Source: &pb.Input_Argument{Argument: 1}}}},
	}}})
	require.NoError(t, err)
	b := chromium.openDashboard(c, "function=diamond")
	b.sees(".step title", "last runs join after left, right, first")
	assert.Len(t, b.texts(".arrow"), 6)
	at := evaluate[map[string]struct{ X, Y float64 }](b,
		`Object.fromEntries([...document.querySelectorAll(".step")].map((e) => [e.textContent.split(" ")[0], e.getBoundingClientRect().toJSON()]))`)
	assert.IsIncreasing(t, []float64{at["first"].X, at["left"].X, at["last"].X})
	assert.InDelta(t, at["left"].X, at["right"].X, 1)
	assert.Len(t, map[float64]bool{at["first"].Y: true, at["left"].Y: true, at["right"].Y: true}, 3, "the arrow from first to last has a row to itself")
	b.isLegible()
	b.do(chromedp.EmulateViewport(340, 700))
	b.until(`document.querySelector(".graph svg").clientHeight > 300`) // On a phone, it runs downward.

	b.call("diamond", "7")
	b.until(`document.querySelector(".result")?.textContent.replaceAll(" ", "") === "[7,7,7]"`)
	b.activate(".step", "last")
	b.sees(".heading", "A step of diamond")
}

func checkDashboardManyFunctions(t *testing.T, c *cluster, chromium *chromium) {
	c.deploy("echo")
	dags := make([]client.Deployment, 999)
	for i := range dags { // Deploying a DAG starts no process.
		dags[i] = client.Deployment{Name: fmt.Sprint("f", i+1), Dag: &pb.Dag{Steps: []*pb.Step{{Name: "echo", Function: "echo"}}}}
	}
	_, err := c.Deploy(c.ctx, dags...)
	require.NoError(t, err)
	b := chromium.openDashboard(c, "view=functions")
	b.sees(".pages", "1–50 of 1,000")
	assert.Equal(t, []string{"echo", "f1", "f2"}, b.texts("tbody a")[:3])
	b.isLegible()
	b.activate("th button", "Function")
	b.sees("tbody tr:first-child", "f999")
	b.activate("button", "Next")
	b.sees("tbody tr:first-child", "f949")

	b.press("/f77")
	b.until(`document.querySelectorAll("tbody tr").length === 11`)
	matches := b.texts("tbody a")
	assert.Equal(t, "f779", matches[0])
	b.do(chromedp.Reload())
	b.sees("tbody", "f77")
	assert.Equal(t, matches, b.texts("tbody a"), "the address holds the filter and the order")

	b.visit("view=nodes", "Nodes")
	b.sees("[aria-label=Pools]", "process")
	b.sees(`[aria-label="Machines of the pools"]`, "small")
	b.isLegible()
}

func checkDashboardHidden(t *testing.T, c *cluster, chromium *chromium) {
	b := chromium.newTab(c)
	b.signIn("")
	window, err := chromedp.Call(b.ctx, browser.GetWindowForTarget, browser.GetWindowForTargetParams{})
	require.NoError(t, err)
	minuteOfRequests := func(state browser.WindowState, visibility string) []string {
		_, err := chromedp.Call(b.ctx, browser.SetWindowBounds, browser.SetWindowBoundsParams{WindowID: window.WindowID, Bounds: &browser.Bounds{WindowState: state}})
		require.NoError(t, err)
		b.until("document.visibilityState === %q", visibility)
		_, errs := b.takeActivity()
		assert.Empty(t, errs)
		began := evaluate[float64](b, "Date.now()")
		_, err = chromedp.Call(b.ctx, emulation.SetVirtualTimePolicy, emulation.SetVirtualTimePolicyParams{Policy: "pauseIfNetworkFetchesPending", Budget: new(61_000.0)})
		require.NoError(t, err)
		b.until("Date.now() >= %f", began+60_000)
		b.mu.Lock()
		defer b.mu.Unlock()
		return slices.Clone(b.requests)
	}
	assert.Empty(t, minuteOfRequests("minimized", "hidden"))
	assert.Contains(t, minuteOfRequests("normal", "visible"), c.file.HTTP+"/v1/status")
}

func checkDashboardOtherOrigin(t *testing.T, c *cluster, chromium *chromium) {
	g := c.gate()
	c.open(g)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<!doctype html><h1>Another origin</h1>")
	}))
	defer other.Close()
	b := chromium.openDashboard(c, "")
	b.do(chromedp.Navigate(other.URL))

	attempt := func(path, options string) string {
		return evaluate[string](b, "fetch(%q, %s).then((r) => r.text(), (e) => e.name)", c.file.HTTP+path, options)
	}
	post := fmt.Sprintf(`method: "POST", credentials: "include", body: JSON.stringify(%q)`, g)
	bearer := fmt.Sprintf(`headers: {Authorization: "Bearer %s", "Content-Type": "application/json"}`, dashboard.NewPass(c.file.Token, time.Now().Add(time.Hour)))
	assert.Equal(t, "TypeError", attempt("/", "{}"))
	assert.Equal(t, "TypeError", attempt("/v1/status", `{credentials: "include"}`))
	assert.Equal(t, "TypeError", attempt("/v1/status", "{"+bearer+"}"))
	assert.Equal(t, "TypeError", attempt("/v1/call/work", "{"+post+", "+bearer+"}"))
	attempt("/v1/call/work", `{mode: "no-cors", `+post+"}") // It is sent, and the page is not told the answer.
	assert.Empty(t, g.started())

	evaluate[bool](b, `new Promise((done) => document.body.append(Object.assign(document.createElement("iframe"), {src: %q, onload: () => done(true)})))`, c.file.HTTP)
	c.await("the browser to refuse the frame", func() bool {
		_, errs := b.takeActivity()
		return slices.ContainsFunc(errs, func(text string) bool { return strings.Contains(text, "frame-ancestors") })
	})

	b.do(chromedp.Navigate(c.file.HTTP))
	b.call("work", strconv.Quote(string(g))) // All the while, the tab was signed in.
	c.awaitStarted(g, 1)
}
