package terminal

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

const (
	gap = "  "
	// narrowest is the width below which wrapping a column would be worse than overflowing the screen.
	narrowest = 4
	// longWord is the longest that is kept whole at the cost of wrapping the other columns.
	longWord    = 30
	widestProse = 100

	home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
)

// tones colour a column that is headed STATE, by each cell's first word.
var tones = map[string]text.Color{
	"ok": text.FgGreen, "up": text.FgGreen, "ready": text.FgGreen, "active": text.FgGreen, "succeeded": text.FgGreen,
	"warn": text.FgYellow, "starting": text.FgYellow, "draining": text.FgYellow, "paused": text.FgYellow,
	"fail": text.FgRed, "failed": text.FgRed,
}

// Page collects text and tables for a screen.
type Page struct {
	Screen
	text strings.Builder
}

// NewPage returns an empty page for standard output.
func NewPage() *Page { return &Page{Screen: Of(os.Stdout)} }

// Write adds text, made [Screen.Safe].
func (p *Page) Write(text []byte) (int, error) {
	p.text.WriteString(p.Safe(string(text)))
	return len(text), nil
}

func (p *Page) String() string { return p.text.String() }

// Print writes the page to standard output.
func (p *Page) Print() error {
	_, err := os.Stdout.WriteString(p.String())
	return err
}

// Redraw puts the page in place of what is on the screen, as much of it as fits.
func (p *Page) Redraw() error {
	var lines []string
	for line := range strings.SplitSeq(strings.TrimSuffix(p.String(), "\n"), "\n") {
		lines = append(lines, strings.Split(wrap(line, p.Width), "\n")...)
	}
	if room := max(p.Height-2, 1); len(lines) > room+1 {
		lines = append(lines[:room], fmt.Sprintf("… %d more lines", len(lines)-room))
	}
	_, err := os.Stdout.WriteString(home + clearLine + strings.Join(lines, "\n"+clearLine) + "\n" + clearBelow)
	return err
}

// Table adds rows in columns, the first as their heading.
func (p *Page) Table(rows [][]string) { p.Continue(&Table{}, rows) }

// Table is one that comes in parts. Its zero value has not begun.
type Table struct{ widths []int }

// Continue adds a part of a table. Only the first shows its heading, and columns widen but never narrow.
func (p *Page) Continue(t *Table, rows [][]string) {
	heading, begun := rows[0], t.widths != nil
	if begun {
		rows = rows[1:]
	}
	p.lay(t, rows, func(row, column int, cell string) text.Colors {
		word, _, _ := strings.Cut(cell, ",")
		if tone, ok := tones[word]; ok && heading[column] == "STATE" {
			return text.Colors{tone}
		} else if row == 0 && !begun {
			return text.Colors{text.Bold}
		}
		return nil
	})
}

// ContinueWithNotes is [Page.Continue] for a table whose last column is a note that few rows have. On a terminal
// the other columns are never wrapped, so that they can be copied, and a note is cut to one line beneath its row.
func (p *Page) ContinueWithNotes(t *Table, rows [][]string) {
	if !p.IsTerminal() {
		p.Continue(t, rows)
		return
	}
	var heads [][]string
	for _, row := range rows {
		heads = append(heads, row[:len(row)-1])
	}
	unwrapped := Page{Screen: Screen{Width: math.MaxInt, Colour: p.Colour}}
	unwrapped.Continue(t, heads)
	lines := slices.Collect(strings.Lines(unwrapped.String()))
	for i, line := range lines {
		p.text.WriteString(line)
		number := i + len(rows) - len(lines) // Only the first part shows the heading.
		if note := rows[number][len(rows[0])-1]; number > 0 && note != "" {
			p.text.WriteString(text.Snip(gap+escape(note, ""), p.Width, "…") + "\n")
		}
	}
}

// Columns adds rows that have no heading.
func (p *Page) Columns(rows [][]string) {
	p.lay(&Table{}, rows, func(int, int, string) text.Colors { return nil })
}

func (p *Page) lay(whole *Table, rows [][]string, colours func(row, column int, cell string) text.Colors) {
	if whole.widths == nil {
		whole.widths = make([]int, len(rows[0]))
	}
	widths, words, safe := whole.widths, make([]int, len(rows[0])), make([][]string, len(rows))
	for i, row := range rows {
		for j, cell := range row {
			safe[i] = append(safe[i], escape(cell, "")) // Even in a pipe, where a row is one line.
			widths[j] = max(widths[j], text.StringWidth(safe[i][j]))
			words[j] = max(words[j], text.LongestLineLen(strings.ReplaceAll(safe[i][j], " ", "\n")))
		}
	}
	if p.IsTerminal() {
		room := p.Width - len(gap)*(len(widths)-1)
		shrink(widths, room, func(column int) int { return min(words[column], longWord) })
		shrink(widths, room, func(int) int { return narrowest })
	}
	t := table.NewWriter()
	t.SetStyle(table.Style{Box: table.BoxStyle{PaddingRight: gap}})
	t.SuppressTrailingSpaces()
	columns := make([]table.ColumnConfig, len(widths)-1)
	for j := range columns {
		columns[j] = table.ColumnConfig{Number: j + 1, WidthMin: widths[j]}
	}
	t.SetColumnConfigs(columns)
	for i, row := range safe {
		cells := make(table.Row, len(row))
		for j, cell := range row {
			lines := strings.Split(wrap(cell, widths[j]), "\n")
			for k := 0; p.Colour && k < len(lines); k++ {
				lines[k] = colours(i, j, cell).Sprint(lines[k])
			}
			cells[j] = strings.Join(lines, "\n")
		}
		t.AppendRow(cells)
	}
	p.text.WriteString(t.Render() + "\n")
}

// shrink takes from the widest column that is above its least, until they all fit.
func shrink(widths []int, room int, least func(column int) int) {
	for {
		total, widest := 0, -1
		for column, width := range widths {
			if total += width; width > least(column) && (widest < 0 || width > widths[widest]) {
				widest = column
			}
		}
		if total <= room || widest < 0 {
			return
		}
		widths[widest]--
	}
}

// Fill breaks the lines of prose afresh, to suit a terminal. A paragraph that has an indented line stays as it is.
func (s Screen) Fill(prose string) string {
	paragraphs := strings.Split(prose, "\n\n")
	for i, paragraph := range paragraphs {
		if s.IsTerminal() && !strings.Contains("\n"+paragraph, "\n ") {
			paragraphs[i] = wrap(strings.ReplaceAll(paragraph, "\n", " "), min(s.Width, widestProse))
		}
	}
	return strings.Join(paragraphs, "\n\n")
}

func wrap(line string, width int) string {
	if text.StringWidthWithoutEscSequences(line) <= width {
		return line
	}
	return text.WrapSoft(line, width)
}
