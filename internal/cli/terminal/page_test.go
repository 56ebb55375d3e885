package terminal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/stretchr/testify/assert"
)

var rows = [][]string{
	{"NAME", "STATE", "REASON"},
	{"翻訳", "ready", "41 calls are waiting on two replicas"},
	{"resize", "failed", "\x1b[2Jit\nraised\u202e"},
}

func TestAPipeGetsWholePlainRows(t *testing.T) {
	var p Page
	p.Table(rows)
	assert.Equal(t, `NAME    STATE   REASON
翻訳    ready   41 calls are waiting on two replicas
resize  failed  \x1b[2Jit\nraised\u202e
`, p.String())
}

func TestProseWrapsFirst(t *testing.T) {
	p := Page{Screen: Screen{Width: 40}}
	p.Table(rows[:2])
	assert.Equal(t, `NAME  STATE  REASON
翻訳  ready  41 calls are waiting on two
             replicas
`, p.String())
}

func TestAnAddressIsNotBrokenWhileSomethingElseCanBe(t *testing.T) {
	p := Page{Screen: Screen{Width: 31}}
	p.Table([][]string{{"ADDRESS", "THREADS IN USE"}, {"tcp://127.0.0.1:38709", "1 of 3"}})
	assert.Equal(t, "ADDRESS                THREADS\n                       IN USE\ntcp://127.0.0.1:38709  1 of 3\n", p.String())
}

func TestATableFitsAnyTerminalAndLosesNothing(t *testing.T) {
	wide := [][]string{rows[0], rows[1], {"x", "idle", "a" + strings.Repeat("長い", 13)}}
	for width := 18; width < 80; width++ {
		p := Page{Screen: Screen{Width: width, Colour: true}}
		p.Table(wide)
		assert.LessOrEqual(t, text.LongestLineLen(p.String()), width, p.String())
		assert.Equal(t, 13, strings.Count(p.String(), "長"))
	}
}

func TestANoteGoesBeneathItsRowOnATerminal(t *testing.T) {
	p, whole := Page{Screen: Screen{Width: 24}}, &Table{}
	p.ContinueWithNotes(whole, rows)
	p.ContinueWithNotes(whole, [][]string{rows[0], {"a-name-that-is-wider-than-the-screen", "idle", ""}, {"b", "idle", "late"}})
	assert.Equal(t, `NAME    STATE
翻訳    ready
  41 calls are waiting …
resize  failed
  \x1b[2Jit\nraised\u20…
a-name-that-is-wider-than-the-screen  idle
b                                     idle
  late
`, p.String())
}

func TestOnlyATerminalHasItsTextEscaped(t *testing.T) {
	const title = "\x1b]0;title\a\tok\n"
	pipe, screen := &Page{}, &Page{Screen: Screen{Width: 80}}
	fmt.Fprint(pipe, title)
	fmt.Fprint(screen, title)
	assert.Equal(t, title, pipe.String())
	assert.Equal(t, `\x1b]0;title\a`+"\tok\n", screen.String())
}
