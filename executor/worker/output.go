package worker

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"
)

const (
	// maxLine is the length at which a line is split.
	maxLine = 8 << 10
	// lastLines is how many lines are remembered for the error of a crash.
	lastLines = 10
	// partialLineTimeout is how long an unfinished line, such as "Loading…", waits for its end before it is passed on.
	partialLineTimeout = 200 * time.Millisecond
	// pipeCapacity is the most that a pipe holds, so one read of this size empties it.
	pipeCapacity = 64 << 10
)

// Output says what becomes of the lines that a process prints.
type Output struct {
	// Secrets removes the function's secrets from each line.
	Secrets *strings.Replacer
	// Emit gets the lines, and must not block.
	Emit func(lines []string)

	masksURLs bool // True if the credentials of URLs are hidden too.
}

// output reads a worker's standard output and standard error as fast as they
// are written, so that printing never blocks a function.
type output struct {
	Output
	pipe    *os.File
	raw     syscall.RawConn
	reading sync.WaitGroup

	mu         sync.Mutex // Guards the fields below, and keeps lines in order.
	buffer     []byte
	unfinished []byte
	flushTimer *time.Timer
	last       []string
}

// newOutput returns an output and the end of its pipe that the worker writes to.
func newOutput(to Output) (*output, *os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, fmt.Errorf("make a worker's output pipe: %w", err)
	}
	o := &output{Output: to, pipe: r, buffer: make([]byte, pipeCapacity)}
	o.raw, _ = r.SyscallConn() // Fails only for nil.
	o.reading.Go(func() {
		// Each pass reads once, so that close can get in between the reads of an endless writer.
		for open := true; open; {
			err := o.raw.Read(func(fd uintptr) bool {
				n := o.read(fd, false)
				open = n != 0
				return n >= 0
			})
			open = open && err == nil
		}
	})
	return o, w, nil
}

// read passes on the whole lines in the pipe, and if all is set an unfinished line too. It
// returns how many bytes there were: 0 at the pipe's end, and -1 for none yet.
func (o *output) read(fd uintptr, all bool) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, _ := syscall.Read(int(fd), o.buffer)
	var lines []string
	lines, o.unfinished = splitLines(append(o.unfinished, o.buffer[:max(n, 0)]...), all)
	for i, line := range lines {
		if o.masksURLs {
			line = maskURLs(line)
		}
		lines[i] = o.Secrets.Replace(line)
	}
	if len(lines) > 0 {
		o.last = append(o.last, lines[max(0, len(lines)-lastLines):]...)
		o.last = o.last[max(0, len(o.last)-lastLines):]
		o.Emit(lines)
	}
	if o.flushTimer != nil && (len(lines) > 0 || all) {
		o.flushTimer.Stop()
		o.flushTimer = nil
	}
	if o.flushTimer == nil && len(o.unfinished) > 0 {
		o.flushTimer = time.AfterFunc(partialLineTimeout, func() { o.flush() })
	}
	return n
}

// flush passes on everything written so far, and returns the last lines.
func (o *output) flush() []string {
	_ = o.raw.Control(func(fd uintptr) { o.read(fd, true) })
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.last)
}

func (o *output) close() {
	o.flush()
	closeAll(o.pipe)
	o.reading.Wait()
}

// Quote formats a process's last lines for the end of an error message.
func Quote(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "\nIts last output:\n  " + strings.Join(lines, "\n  ")
}

// splitLines returns the lines in text as valid UTF-8, and the unfinished rest. If all is set, the rest counts
// as a line. Where a progress bar has redrawn a line with carriage returns, only the last drawing is kept.
func splitLines(text []byte, all bool) (lines []string, rest []byte) {
	for len(text) > 0 {
		line, after, ended := bytes.Cut(text, []byte("\n"))
		if len(line) > maxLine {
			cut := maxLine
			for cut > maxLine-utf8.UTFMax && !utf8.RuneStart(text[cut]) {
				cut--
			}
			line, after = text[:cut], text[cut:]
		} else if !ended && !all {
			break
		}
		line = bytes.TrimRight(line, "\r")
		line = line[bytes.LastIndexByte(line, '\r')+1:]
		lines, text = append(lines, strings.ToValidUTF8(string(line), "\uFFFD")), after
	}
	return lines, bytes.Clone(text)
}

// urlSecrets are the parts of a URL that may hold a credential. They are found by pattern, because
// pip quotes URLs that do not parse, such as one with an unescaped slash in its password.
var urlSecrets = []struct {
	pattern *regexp.Regexp
	mask    string
}{
	{regexp.MustCompile(`://([^\s/]*[:@]\S*|[^\s/]*)@`), "://****@"},    // A user and password, or a token in their place.
	{regexp.MustCompile(`(://[^\s/:@\[]+:)\d*[A-Za-z]\S*`), "${1}****"}, // A password that was cut off at a # or a ?.
	{regexp.MustCompile(`(/[^\s?]*\?)[^\s'"]*=[^\s'"]*`), "${1}****"},   // A query, which may be a signature.
}

// maskURLs replaces the credentials of any URLs in a line with asterisks.
func maskURLs(line string) string {
	for _, secret := range urlSecrets {
		line = secret.pattern.ReplaceAllString(line, secret.mask)
	}
	return line
}
