// Package csvfile reads tables as people and spreadsheets save them: with any usual separator,
// encoding or line ending, blank lines, and a title above the header. Its caller says what the
// cells mean.
package csvfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/hotpin/hotpin/internal/base/textfile"
)

// Separators are those that a file may have between its cells.
const Separators = ",;\t|"

// HeaderWindow is how many bytes into a file its header is looked for.
const HeaderWindow = 64 << 10

// A Table is a file whose header is known. It can be walked more than once, so that a file is
// counted, and its way of writing values is learnt, without being held in memory.
type Table struct {
	Header        Header
	data          io.ReaderAt
	lineEnds      transform.Transformer // repairs the line endings that encoding/csv does not know
	literalQuotes bool                  // true if a quote mark is a character like any other
}

// Open returns the table in data.
func Open(data io.ReaderAt, hints Hints) (*Table, error) {
	t := &Table{data: data, lineEnds: transform.Nop}
	start, err := t.start()
	if err != nil {
		return nil, err
	}
	t.lineEnds = lineEndsOf(start)
	if start, _, err = transform.String(t.lineEnds, start); err != nil {
		return nil, err
	}
	if t.Header, err = findHeader(start, hints); err != nil {
		return nil, err
	}
	t.literalQuotes = t.Header.Separator == '\t' && !t.Header.Quoted && !t.quotesCells()
	return t, nil
}

// Each visits the rows below the header until visit fails. It skips blank lines, but not rows of
// empty cells, and in a table of one column a blank line is such a row. It refuses a row that has
// anything beyond the header's columns. A row is valid only during its visit.
func (t *Table) Each(visit func(Row) error) error {
	return t.walk(func(row Row) error {
		switch used := width(row.Cells); {
		case used == 0 && len(row.Cells) == 1 && len(t.Header.Headings) > 1:
			return nil
		case used > len(t.Header.Headings):
			return fmt.Errorf("line %d: %.80q is beyond the header's %d columns; put quotes around any cell that contains %q, or name the column",
				row.Line, row.Cells[used-1], len(t.Header.Headings), t.Header.Separator)
		}
		row.Cells = row.Cells[:min(len(row.Cells), len(t.Header.Headings))]
		return visit(row)
	})
}

// walk visits everything below the header.
func (t *Table) walk(visit func(Row) error) error {
	text := t.text()
	for range t.Header.linesAbove {
		if _, err := text.ReadString('\n'); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	if t.literalQuotes {
		return readLiteral(text, t.Header.Separator, t.Header.linesAbove+1, visit)
	}
	return readQuoted(text, t.Header.Separator, t.Header.linesAbove+1, visit)
}

// quotesCells reports whether the quote marks of a tab-separated file enclose cells, as those of
// pandas and spreadsheets do. Most other programs write a cell as it is, whatever marks it has.
func (t *Table) quotesCells() bool {
	return t.walk(func(row Row) error {
		for _, cell := range row.Cells {
			if strings.Contains(cell, "\n") && strings.Count(cell, "\t") >= max(len(t.Header.Headings)-1, 1) {
				return errors.New("two unrelated quote marks enclose a whole row")
			}
		}
		return nil
	}) == nil
}

// start returns the whole lines that begin within the header's window.
func (t *Table) start() (string, error) {
	text := t.text()
	window, err := io.ReadAll(io.LimitReader(text, HeaderWindow))
	if err != nil {
		return "", err
	}
	restOfLine, err := text.ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	return string(window) + restOfLine, nil
}

func (t *Table) text() *bufio.Reader {
	text, _ := textfile.Decode(t.data)
	return bufio.NewReader(transform.NewReader(text, t.lineEnds))
}

// lineEndsOf returns what turns the line endings of a file that starts like this into usual ones.
func lineEndsOf(start string) transform.Transformer {
	switch {
	case strings.Contains(start, "\r\r\n"): // Python's csv module writes these on Windows, without newline="".
		return runes.Remove(runes.Predicate(func(r rune) bool { return r == '\r' }))
	case strings.Contains(start, "\r") && !strings.Contains(start, "\n"): // Excel's "CSV (Macintosh)".
		return runes.Map(func(r rune) rune {
			if r == '\r' {
				return '\n'
			}
			return r
		})
	}
	return transform.Nop
}
