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
	// minColumnWidth is the width below which wrapping a column would be worse than overflowing the screen.
	minColumnWidth = 4
	// maxWholeWord is the length of the longest word that is kept whole at the cost of wrapping the other columns.
	maxWholeWord  = 30
	maxProseWidth = 100

	cursorHome, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
)

// stateColours colour the cells of a column that is headed STATE, by their first word.
var stateColours = map[string]text.Color{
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

// Write adds text, escaped by [Screen.Safe].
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
	if available := max(p.Height-2, 1); len(lines) > available+1 {
		lines = append(lines[:available], fmt.Sprintf("… %d more lines", len(lines)-available))
	}
	_, err := os.Stdout.WriteString(cursorHome + clearLine + strings.Join(lines, "\n"+clearLine) + "\n" + clearBelow)
	return err
}

// Table adds rows in columns, the first as their heading.
func (p *Page) Table(rows [][]string) { p.Continue(&Table{}, rows) }

// Table remembers the widths of a table that is printed in parts. Its zero value is a table with no part yet.
type Table struct{ widths []int }

// Continue adds a part of a table. Only the first part shows the heading, and columns widen but never narrow.
func (p *Page) Continue(t *Table, rows [][]string) {
	heading, begun := rows[0], t.widths != nil
	if begun {
		rows = rows[1:]
	}
	p.layOut(t, rows, func(row, column int, cell string) text.Colors {
		word, _, _ := strings.Cut(cell, ",")
		if colour, ok := stateColours[word]; ok && heading[column] == "STATE" {
			return text.Colors{colour}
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
	p.layOut(&Table{}, rows, func(int, int, string) text.Colors { return nil })
}

func (p *Page) layOut(whole *Table, rows [][]string, colours func(row, column int, cell string) text.Colors) {
	if whole.widths == nil {
		whole.widths = make([]int, len(rows[0]))
	}
	widths, words, safe := whole.widths, make([]int, len(rows[0])), make([][]string, len(rows))
	for i, row := range rows {
		for j, cell := range row {
			safe[i] = append(safe[i], escape(cell, "")) // Escape even for a pipe, so that each row is one line.
			widths[j] = max(widths[j], text.StringWidth(safe[i][j]))
			words[j] = max(words[j], text.LongestLineLen(strings.ReplaceAll(safe[i][j], " ", "\n")))
		}
	}
	if p.IsTerminal() {
		available := p.Width - len(gap)*(len(widths)-1)
		shrink(widths, available, func(column int) int { return min(words[column], maxWholeWord) })
		shrink(widths, available, func(int) int { return minColumnWidth })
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

// shrink narrows the widest column that is above its minimum, again and again, until all the columns fit in available.
func shrink(widths []int, available int, minimum func(column int) int) {
	for {
		total, widest := 0, -1
		for column, width := range widths {
			if total += width; width > minimum(column) && (widest < 0 || width > widths[widest]) {
				widest = column
			}
		}
		if total <= available || widest < 0 {
			return
		}
		widths[widest]--
	}
}

// Fill rewraps prose to suit a terminal. A paragraph that has an indented line stays as it is.
func (s Screen) Fill(prose string) string {
	paragraphs := strings.Split(prose, "\n\n")
	for i, paragraph := range paragraphs {
		if s.IsTerminal() && !strings.Contains("\n"+paragraph, "\n ") {
			paragraphs[i] = wrap(strings.ReplaceAll(paragraph, "\n", " "), min(s.Width, maxProseWidth))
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
