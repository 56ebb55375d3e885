package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// chromium is a real browser.
type chromium struct{ ctx context.Context }

// costlyFeatures draw the browser's own controls, or keep spare processes. No page uses them, and they cost seconds of CPU.
const costlyFeatures = "Translate,InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,WebUIReloadButton,PreloadTopChromeWebUI,SpareRendererForSitePerProcess"

func startChromium(t *testing.T) *chromium {
	path, err := exec.LookPath("chromium")
	require.NoError(t, err, "scripts/install-packages installs it")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-features", costlyFeatures))
	// The browser is closed before its context ends, so that none of its processes outlives its folder.
	ctx, release := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, _ = chromedp.NewContext(ctx)
	t.Cleanup(func() {
		assert.NoError(t, chromedp.Cancel(ctx))
		release()
	})
	require.NoError(t, chromedp.Do(ctx))
	return &chromium{ctx}
}

// tab shows one cluster's dashboard.
type tab struct {
	c   *cluster
	ctx context.Context

	mu       sync.Mutex // mu guards requests and errs.
	requests []string
	errs     []string
}

// newTab opens an empty tab. The test fails if a page in it throws, breaks its policy, or requests anything from another origin.
func (browser *chromium) newTab(c *cluster) *tab {
	c.t.Helper()
	ctx, _ := chromedp.NewContext(browser.ctx)
	b := &tab{c: c}
	require.NoError(c.t, chromedp.Listen(ctx, b.record))
	var stop func()
	b.ctx, stop = context.WithTimeout(ctx, testTimeout)
	c.t.Cleanup(func() {
		stop()
		assert.NoError(c.t, chromedp.Cancel(ctx))
		requests, errs := b.takeActivity()
		assert.Empty(c.t, errs)
		assert.NotEmpty(c.t, requests)
		assert.Empty(c.t, slices.DeleteFunc(requests, func(url string) bool { return strings.HasPrefix(url, c.file.HTTP+"/") }))
	})
	return b
}

// pollOften shortens the page's pause between polls from 2 s, so that tests wait less. It leaves all other timers alone.
const pollOften = `{ const later = setTimeout; window.setTimeout = (f, ms) => later(f, ms === 2000 ? 400 : ms); }`

// openDashboard opens a place such as "view=nodes" in a new tab that polls often.
func (browser *chromium) openDashboard(c *cluster, place string) *tab {
	c.t.Helper()
	b := browser.newTab(c)
	_, err := chromedp.Call(b.ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: pollOften})
	require.NoError(c.t, err)
	b.signIn(place)
	return b
}

// signIn follows the link that `hotpin dashboard` prints.
func (b *tab) signIn(place string) {
	b.c.t.Helper()
	b.do(chromedp.Navigate(strings.TrimSpace(b.c.hotpin("dashboard", "--no-open")) + "&" + place))
	b.sees(".pulse", "Live")
}

func (b *tab) record(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		if !strings.HasPrefix(e.Request.URL, "data:") && !strings.HasPrefix(e.Request.URL, "blob:") {
			b.requests = append(b.requests, e.Request.URL)
		}
	case *runtime.EventExceptionThrown:
		b.errs = append(b.errs, e.ExceptionDetails.Exception.Description)
	case *runtime.EventConsoleAPICalled:
		b.errs = append(b.errs, "console."+string(e.Type))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" && e.Entry.Source != "network" { // The network logs each status that is not a success.
			b.errs = append(b.errs, e.Entry.Text)
		}
	}
}

// takeActivity returns the URLs requested and the errors logged since it was last called.
func (b *tab) takeActivity() (requests, errs []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	requests, errs, b.requests, b.errs = b.requests, b.errs, nil, nil
	return requests, errs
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
	for deadline := time.Now().Add(waitTimeout); !evaluate[bool](b, "Boolean(%s)", expression); time.Sleep(50 * time.Millisecond) {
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

// activate reaches a link or a button with Tab, and presses Enter.
func (b *tab) activate(selector, text string) {
	b.c.t.Helper()
	b.tabTo(selector, text)
	b.press("\r")
}

// call fills in the form of the function that is shown, and sends it.
func (b *tab) call(function, argument string) {
	b.c.t.Helper()
	b.visit("function="+function, function)
	evaluate[bool](b, `argument.focus(), argument.select(), document.execCommand("insertText", false, %q)`, argument)
	b.activate("button", "Call")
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
	const background = (e) => getComputedStyle(e).backgroundColor === "rgba(0, 0, 0, 0)" ? background(e.parentElement) : getComputedStyle(e).backgroundColor;
	return [...document.querySelectorAll("#app :not(title)")].filter((e) => [...e.childNodes].some((n) => n.nodeValue)).filter((e) => {
		const ratio = luminance(getComputedStyle(e)[e instanceof SVGElement ? "fill" : "color"]) / luminance(background(e));
		return Math.max(ratio, 1 / ratio) < 4.5;
	}).map((e) => e.textContent);
})()`

// isLegible checks what is shown in both colour schemes, and on a small phone.
func (b *tab) isLegible() {
	b.c.t.Helper()
	place := evaluate[string](b, "location.hash")
	var backgrounds []string
	for _, scheme := range []string{"dark", "light"} {
		features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
		require.NoError(b.c.t, err)
		assert.Empty(b.c.t, evaluate[[]string](b, "%s", faintText), "faint text at %s in %s", place, scheme)
		backgrounds = append(backgrounds, evaluate[string](b, "getComputedStyle(document.body).backgroundColor"))
	}
	assert.NotEqual(b.c.t, backgrounds[0], backgrounds[1])
	b.do(chromedp.EmulateViewport(340, 700))
	assert.LessOrEqual(b.c.t, evaluate[int](b, "document.documentElement.scrollWidth"), 340, "%s scrolls sideways", place)
	b.do(chromedp.EmulateViewport(1280, 900))
}
