// Package terminal lays out what a person reads. A terminal gets colour, tables that fit, and a spinner
// during long work, and never a user's control characters. A pipe gets whole lines of plain text.
package terminal

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Screen describes where output goes. Its zero value is a pipe or a file.
type Screen struct {
	Width, Height int
	Colour        bool
	// Redraws is true if the cursor can be moved.
	Redraws bool
}

// Of returns the present size and abilities of a file's terminal.
func Of(f *os.File) Screen {
	width, height, err := term.GetSize(int(f.Fd()))
	if err != nil {
		return Screen{}
	}
	capable := os.Getenv("TERM") != "dumb"
	return Screen{Width: cmp.Or(width, 80), Height: cmp.Or(height, 24), Colour: capable && os.Getenv("NO_COLOR") == "", Redraws: capable}
}

// IsTerminal is false for a pipe or a file.
func (s Screen) IsTerminal() bool { return s.Width > 0 }

// Safe replaces each control character with its Go escape, if the screen is a terminal. Newlines and tabs stay.
func (s Screen) Safe(text string) string {
	if !s.IsTerminal() {
		return text
	}
	return escape(text, "\n\t")
}

func escape(text, except string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control) && !strings.ContainsRune(except, r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}
