package terminal

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/jedib0t/go-pretty/v6/text"
)

const (
	// patience is how long work may take before it is shown, so that a quick command does not flicker.
	patience = 300 * time.Millisecond
	frame    = 100 * time.Millisecond
	spinner  = `|/-\`
)

// Console is standard error: messages, and beneath them a line about the work in hand. It is safe from any goroutine.
type Console struct {
	mu    sync.Mutex
	drawn bool
}

// Say prints a message, on lines of its own.
func (c *Console) Say(message string) { c.replace(Of(os.Stderr).Safe(message)+"\n", false) }

// Busy shows what is being done and for how long, until done is called. Only a terminal gets it.
func (c *Console) Busy(what string) (done func()) {
	if !Of(os.Stderr).Redraws {
		return func() {}
	}
	start, stop := time.Now(), make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for turn, pause := 0, patience; ; turn, pause = turn+1, frame {
			select {
			case <-time.After(pause):
				line := fmt.Sprintf("%c %s  %s", spinner[turn%len(spinner)], time.Since(start).Truncate(time.Second), escape(what, ""))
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

// replace writes over the line about the work, if that is there.
func (c *Console) replace(output string, isThatLine bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.drawn {
		output = "\r" + clearLine + output
	}
	c.drawn = isThatLine
	_, _ = os.Stderr.WriteString(output) // There is nowhere else to tell of it.
}
