package terminal

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/jedib0t/go-pretty/v6/text"
)

const (
	// spinnerDelay is how long work may take before the spinner appears, so that a quick command does not flicker.
	spinnerDelay  = 300 * time.Millisecond
	frameInterval = 100 * time.Millisecond
	spinner       = `|/-\`
)

// Console writes to standard error: messages, and beneath them a spinner for the work in progress. It is safe from any goroutine.
type Console struct {
	mu           sync.Mutex // mu guards spinnerShown, and keeps writes from interleaving.
	spinnerShown bool
}

// Say prints a message, on lines of its own.
func (c *Console) Say(message string) { c.replace(Of(os.Stderr).Safe(message)+"\n", false) }

// Busy shows what is being done and for how long, until done is called. It shows nothing unless standard error is a terminal.
func (c *Console) Busy(what string) (done func()) { return c.Follow(func() string { return what }) }

// Follow is like [Console.Busy], and asks for the text each time that it draws.
func (c *Console) Follow(what func() string) (done func()) {
	if !Of(os.Stderr).Redraws {
		return func() {}
	}
	start, stop := time.Now(), make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for turn, pause := 0, spinnerDelay; ; turn, pause = turn+1, frameInterval {
			select {
			case <-time.After(pause):
				line := fmt.Sprintf("%c %s  %s", spinner[turn%len(spinner)], time.Since(start).Truncate(time.Second), escape(what(), ""))
				c.replace(text.Snip(line, Of(os.Stderr).Width-1, "…"), true)
			case <-stop:
				c.replace("", false)
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stop)
		drawing.Wait()
	})
}

// replace writes output, over the spinner's line if that is shown.
func (c *Console) replace(output string, isSpinner bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.spinnerShown {
		output = "\r" + clearLine + output
	}
	c.spinnerShown = isSpinner
	_, _ = os.Stderr.WriteString(output) // There is nowhere to report a failure.
}
