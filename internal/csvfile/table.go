// Package csvfile reads tables as people and spreadsheets save them: with any usual separator or
// line ending, a byte-order mark, blank rows, and a title above the header. Its caller says which
// line is the header, and what the cells mean.
package csvfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/hotpin/hotpin/internal/textfile"
)

// Separators are those that a file may have between its cells.
const Separators = ",;\t|"

// headerWindow is how far into a file its header is looked for.
const headerWindow = 64 << 10

// A Header is the row that names a table's columns.
type Header struct {
	Line      int // from 1
	Separator rune
	Headings  []string
}

// A Table is a file whose header is known. It can be walked more than once, so that a file is
// counted, and its way of writing values is learnt, without being held in memory.
type Table struct {
	Header
	data   io.ReaderAt
	onlyCR bool // lines end as in Excel's "CSV (Macintosh)", which encoding/csv does not know
}

// Open returns the table in data, under the header that find picks from its first lines.
func Open(data io.ReaderAt, find func(lines []string) (Header, error)) (*Table, error) {
	t := &Table{data: data}
	start, err := io.ReadAll(io.LimitReader(t.text(), headerWindow))
	if err != nil {
		return nil, err
	}
	if t.onlyCR = bytes.ContainsRune(start, '\r') && !bytes.ContainsRune(start, '\n'); t.onlyCR {
		start = bytes.ReplaceAll(start, []byte("\r"), []byte("\n"))
	}
	if t.Header, err = find(slices.Collect(strings.Lines(string(start)))); err != nil {
		return nil, err
	}
	return t, nil
}

// Split returns the trimmed cells of one line, or none if it is not a whole record. Lines are tried
// singly in the search for a header, because a title above it need not be valid CSV.
func Split(line string, separator rune) []string {
	cells, err := newReader(strings.NewReader(line), separator).Read()
	if err != nil {
		return nil
	}
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	return cells
}

// Each visits the rows below the header that are not blank, until visit fails. It refuses one that
// has anything beyond the header's columns. The slice is valid only during its visit.
func (t *Table) Each(visit func(line int, cells []string) error) error {
	text := bufio.NewReader(t.text())
	for range t.Line {
		if _, err := text.ReadString('\n'); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	records := newReader(text, t.Separator)
	for {
		cells, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("line %d: %w; put the whole cell in quotes and double those inside it", t.Line+bad.StartLine, bad.Err)
		}
		if err != nil {
			return err
		}
		line, _ := records.FieldPos(0)
		line += t.Line
		switch used := Width(cells); {
		case used == 0:
			continue
		case used > len(t.Headings):
			return fmt.Errorf("line %d: %.80q is beyond the header's %d columns; put quotes around any cell that contains %q, or name the column",
				line, cells[used-1], len(t.Headings), t.Separator)
		}
		if err := visit(line, cells[:min(len(cells), len(t.Headings))]); err != nil {
			return err
		}
	}
}

// Width counts cells up to the last that is not blank, since spreadsheets pad their rows.
func Width(cells []string) int {
	n := len(cells)
	for n > 0 && strings.TrimSpace(cells[n-1]) == "" {
		n--
	}
	return n
}

func (t *Table) text() io.Reader {
	text := textfile.Decode(io.NewSectionReader(t.data, 0, math.MaxInt64))
	if t.onlyCR {
		return transform.NewReader(text, runes.Map(crToLF))
	}
	return text
}

func crToLF(r rune) rune {
	if r == '\r' {
		return '\n'
	}
	return r
}

func newReader(r io.Reader, separator rune) *csv.Reader {
	c := csv.NewReader(r)
	c.Comma = separator
	c.FieldsPerRecord = -1
	c.TrimLeadingSpace = separator != '\t' // it would swallow empty cells
	c.ReuseRecord = true
	return c
}
