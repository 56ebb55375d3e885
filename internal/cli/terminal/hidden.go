package terminal

import (
	"errors"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	// maxTyped is the length at which the line editor ignores further keys.
	maxTyped = 4096
	// pasteMillis is the longest pause within text that was pasted.
	pasteMillis = 100
)

// AskHidden reads one line from the terminal of standard input, and does not show it.
// It refuses pasted text of several lines, the rest of which the shell would otherwise show and run.
func AskHidden(prompt string) (string, error) {
	fd := int(os.Stdin.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return "", err
	}
	defer term.Restore(fd, before) //nolint:errcheck // It fails only if the terminal has gone.
	line, err := term.NewTerminal(keyboard{os.Stderr}, "").ReadPassword(prompt)
	switch {
	case errors.Is(err, io.EOF): // The editor also takes Ctrl-C for the end.
		_, _ = os.Stderr.WriteString("\r\n")
		return "", errors.New("no value was entered")
	case strings.Trim(pending(fd), "\r\n") != "" || utf8.RuneCountInString(line) >= maxTyped:
		return "", errors.New("a terminal takes one line of under 4,096 characters; give this value as a file, with < FILE")
	}
	return line, err
}

// keyboard reads a byte at a time, so that whatever follows a line is left for pending.
type keyboard struct{ io.Writer }

func (keyboard) Read(into []byte) (int, error) { return os.Stdin.Read(into[:1]) }

// pending takes the input that follows without a pause.
func pending(fd int) (text string) {
	for buffer := make([]byte, maxTyped); ; {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, pasteMillis)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if ready <= 0 {
			return text
		}
		n, err := os.Stdin.Read(buffer)
		if text += string(buffer[:n]); err != nil {
			return text
		}
	}
}
