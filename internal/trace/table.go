package trace

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/hotpin/hotpin/internal/textfile"
)

// A table is a CSV file of a known format. It can be walked more than once, so that a file is
// counted, and its way of writing values is learnt, without being held in memory.
type table struct {
	path string
	data io.ReaderAt
	io.Closer

	format     *format
	separator  rune
	onlyCR     bool // lines end as in Excel's "CSV (Macintosh)", which encoding/csv does not know
	headerLine int
	headings   []string       // as typed, for messages
	columns    map[string]int // the format's columns, by key
	values     []int          // those of them that hold numbers or dates

	numbers numberStyle
	dates   dateStyle
}

// headerWindow is how far into a file its header is looked for.
const headerWindow = 64 << 10

func openTable(path string) (*table, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	t := &table{path: path, Closer: f}
	if t.data, err = rereadable(f); err == nil {
		err = t.findHeader()
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return t, nil
}

// rereadable returns f itself or, if it is a pipe, a copy.
func rereadable(f *os.File) (io.ReaderAt, error) {
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
		return f, nil
	}
	data, err := io.ReadAll(f)
	return bytes.NewReader(data), err
}

func (t *table) text() io.Reader {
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

func newCSVReader(r io.Reader, separator rune) *csv.Reader {
	c := csv.NewReader(r)
	c.Comma = separator
	c.FieldsPerRecord = -1
	c.TrimLeadingSpace = separator != '\t' // it would swallow empty cells
	c.ReuseRecord = true
	return c
}

// findHeader takes the first line that any separator splits into a format's columns. Lines are
// tried singly because a title above the header need not be valid CSV.
func (t *table) findHeader() error {
	start, err := io.ReadAll(io.LimitReader(t.text(), headerWindow))
	if err != nil {
		return err
	}
	if t.onlyCR = bytes.ContainsRune(start, '\r') && !bytes.ContainsRune(start, '\n'); t.onlyCR {
		start = bytes.Map(crToLF, start)
	}
	for line := range bytes.Lines(start) {
		t.headerLine++
		for _, separator := range ",;\t|" {
			headings, err := newCSVReader(bytes.NewReader(line), separator).Read()
			if err != nil {
				continue
			}
			keys := make([]string, len(headings))
			for i, h := range headings {
				headings[i], keys[i] = strings.TrimSpace(h), columnKey(h)
			}
			if t.format = recognise(keys); t.format != nil {
				t.separator, t.headings = separator, headings
				return t.indexColumns(keys)
			}
		}
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(start), []byte("\n"))
	return fmt.Errorf("%s: starts with %.60q and has %w", t.path, bytes.TrimSpace(first), errUnknownFormat)
}

func (t *table) indexColumns(keys []string) error {
	t.columns = map[string]int{}
	for i, key := range keys {
		switch {
		case slices.Contains(t.format.values, key), t.format == counts2019 && isDigits(key):
			t.values = append(t.values, i)
		case !slices.Contains(t.format.names, key):
			continue
		}
		if _, twice := t.columns[key]; twice {
			return fmt.Errorf("%s, line %d: two columns are named %q; remove or rename one", t.path, t.headerLine, t.headings[i])
		}
		t.columns[key] = i
	}
	return nil
}

// each visits the rows of data until visit fails. A row is valid only during its visit.
func (t *table) each(visit func(row) error) error {
	text := bufio.NewReader(t.text())
	for range t.headerLine {
		if _, err := text.ReadString('\n'); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	records := newCSVReader(text, t.separator)
	for {
		cells, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("%s, line %d: %w; put the whole cell in quotes and double those inside it", t.path, t.headerLine+bad.StartLine, bad.Err)
		}
		if err != nil {
			return err
		}
		line, _ := records.FieldPos(0)
		r := newRow(t, t.headerLine+line, cells)
		if len(r.cells) == 0 || r.repeatsHeader() {
			continue
		}
		if err := visit(r); err != nil {
			return err
		}
	}
}

// survey learns how the file writes numbers and dates, since a value that is ambiguous alone may
// be settled by any other. It also refuses a file that is too long to load.
func (t *table) survey() error {
	rows := 0
	return t.each(func(r row) error {
		if rows++; rows > maxCalls {
			return tooManyCalls(t.path)
		}
		if len(r.cells) > len(t.headings) {
			return fmt.Errorf("%s, line %d: %q is beyond the header's %d columns; put quotes around any cell that contains %q, or name the column",
				t.path, r.line, r.cells[len(r.cells)-1], len(t.headings), t.separator)
		}
		for _, column := range t.values {
			t.numbers.observe(r.cell(column))
			t.dates.observe(r.cell(column))
		}
		return nil
	})
}
