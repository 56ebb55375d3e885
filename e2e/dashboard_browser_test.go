package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tab is a real browser's, for one cluster's dashboard.
type tab struct {
	c   *cluster
	ctx context.Context

	mu         sync.Mutex
	requests   []string
	complaints []string
}

// browse starts a browser. The test fails if a page throws, breaks its policy, or asks anything of another origin.
func (c *cluster) browse() *tab {
	c.t.Helper()
	path, err := exec.LookPath("chromium")
	require.NoError(c.t, err, "scripts/install-packages installs it")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.WindowSize(1280, 900))
	// A browser is closed before its context ends, so that none of its processes outlasts its folder.
	ctx, release := chromedp.NewExecAllocator(context.WithoutCancel(c.ctx), options...)
	ctx, _ = chromedp.NewContext(ctx)
	b := &tab{c: c}
	require.NoError(c.t, chromedp.Listen(ctx, b.hear))
	var stop func()
	b.ctx, stop = context.WithTimeout(ctx, longestTest)
	c.t.Cleanup(func() {
		stop()
		assert.NoError(c.t, chromedp.Cancel(ctx))
		release()
		requests, complaints := b.heard()
		assert.Empty(c.t, complaints)
		assert.NotEmpty(c.t, requests)
		assert.Empty(c.t, slices.DeleteFunc(requests, func(url string) bool { return strings.HasPrefix(url, c.doors.HTTP+"/") }))
	})
	return b
}

func (b *tab) hear(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		if !strings.HasPrefix(e.Request.URL, "data:") && !strings.HasPrefix(e.Request.URL, "blob:") {
			b.requests = append(b.requests, e.Request.URL)
		}
	case *runtime.EventExceptionThrown:
		b.complaints = append(b.complaints, e.ExceptionDetails.Exception.Description)
	case *runtime.EventConsoleAPICalled:
		b.complaints = append(b.complaints, "console."+string(e.Type))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" && e.Entry.Source != "network" { // The network logs each status that is not a success.
			b.complaints = append(b.complaints, e.Entry.Text)
		}
	}
}

// heard returns the URLs asked for and the errors logged since it was last called.
func (b *tab) heard() (requests, complaints []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	requests, complaints, b.requests, b.complaints = b.requests, b.complaints, nil, nil
	return requests, complaints
}

// openDashboard follows the link that the command prints, to a place such as "view=nodes".
func (c *cluster) openDashboard(place string) *tab {
	c.t.Helper()
	b := c.browse()
	b.do(chromedp.Navigate(strings.TrimSpace(c.hotpin("dashboard", "--no-open")) + "&" + place))
	b.sees(".pulse", "Live")
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.c.t.Helper()
	require.NoError(b.c.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b *tab, format string, args ...any) T {
	b.c.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...), chromedp.EvalAwaitPromise))
	require.NoError(b.c.t, err)
	return value
}

// until waits for a JavaScript expression to be true.
func (b *tab) until(format string, args ...any) {
	b.c.t.Helper()
	expression := fmt.Sprintf(format, args...)
	for deadline := time.Now().Add(patience); !evaluate[bool](b, "Boolean(%s)", expression); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.c.t.Fatalf("never true: %s\n%s", expression, evaluate[string](b, "document.body.innerText"))
		}
	}
}

// sees waits for an element that matches a selector and has some text.
func (b *tab) sees(selector, text string) {
	b.c.t.Helper()
	b.until("[...document.querySelectorAll(%q)].some((e) => e.textContent.includes(%q))", selector, text)
}

func (b *tab) texts(selector string) []string {
	b.c.t.Helper()
	return evaluate[[]string](b, "[...document.querySelectorAll(%q)].map((e) => e.textContent)", selector)
}

// visit moves within the page, and waits for the heading there.
func (b *tab) visit(place, heading string) {
	b.c.t.Helper()
	evaluate[string](b, "location.hash = %q", place)
	b.sees("h1", heading)
}

// press sends each key's text along with it, as a keyboard does, so that a key which the page cancels types nothing.
func (b *tab) press(keys string) {
	b.c.t.Helper()
	for _, r := range keys {
		key := kb.Keys[r]
		for _, event := range []input.DispatchKeyEventParams{{Type: "keyDown", Text: key.Text}, {Type: "keyUp"}} {
			event.Key, event.Code, event.WindowsVirtualKeyCode = key.Key, key.Code, key.Windows
			_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, event)
			require.NoError(b.c.t, err)
		}
	}
}

// tabTo presses Tab until the focus is on an element that matches a selector and has some text.
func (b *tab) tabTo(selector, text string) {
	b.c.t.Helper()
	for range 100 {
		b.press("\t")
		if evaluate[bool](b, "document.activeElement.matches(%q) && document.activeElement.textContent.includes(%q)", selector, text) {
			assert.Equal(b.c.t, "solid", evaluate[string](b, "getComputedStyle(document.activeElement).outlineStyle"), "the focus shows")
			return
		}
	}
	b.c.t.Fatalf("the keyboard does not reach %s %q", selector, text)
}

// call fills in the form of the function that is shown, and sends it.
func (b *tab) call(function, argument string) {
	b.c.t.Helper()
	b.visit("function="+function, function)
	evaluate[bool](b, `argument.focus(), argument.select(), document.execCommand("insertText", false, %q)`, argument)
	b.tabTo("button", "Call")
	b.press("\r")
}

// faintText lists the text that has less contrast with what is behind it than WCAG's level AA asks for.
const faintText = `(() => {
	const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
	const luminance = (colour) => {
		canvas.fillStyle = colour;
		canvas.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v <= 10 ? v / 3294 : ((v / 255 + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const ground = (e) => getComputedStyle(e).backgroundColor === "rgba(0, 0, 0, 0)" ? ground(e.parentElement) : getComputedStyle(e).backgroundColor;
	return [...document.querySelectorAll("#app :not(title)")].filter((e) => [...e.childNodes].some((n) => n.nodeValue)).filter((e) => {
		const ratio = luminance(getComputedStyle(e)[e instanceof SVGElement ? "fill" : "color"]) / luminance(ground(e));
		return Math.max(ratio, 1 / ratio) < 4.5;
	}).map((e) => e.textContent);
})()`

// isLegible checks what is shown in both colour schemes, and on a small phone.
func (b *tab) isLegible() {
	b.c.t.Helper()
	place := evaluate[string](b, "location.hash")
	var grounds []string
	for _, scheme := range []string{"dark", "light"} {
		features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
		require.NoError(b.c.t, err)
		assert.Empty(b.c.t, evaluate[[]string](b, "%s", faintText), "faint text at %s in %s", place, scheme)
		grounds = append(grounds, evaluate[string](b, "getComputedStyle(document.body).backgroundColor"))
	}
	assert.NotEqual(b.c.t, grounds[0], grounds[1])
	b.do(chromedp.EmulateViewport(340, 700))
	assert.LessOrEqual(b.c.t, evaluate[int](b, "document.documentElement.scrollWidth"), 340, "%s scrolls sideways", place)
	b.do(chromedp.EmulateViewport(1280, 900))
}
