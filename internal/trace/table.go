package trace

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/csvfile"
)

// A table is a CSV file of a known format.
type table struct {
	*csvfile.Table
	io.Closer
	path string

	format  *format
	columns map[string]int // the format's columns, by key
	values  []int          // those of them that hold numbers or dates

	numbers csvfile.NumberStyle
	dates   dateStyle
}

func openTable(path string) (*table, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	t := &table{path: path, Closer: f}
	data, err := rereadable(f)
	if err == nil {
		t.Table, err = csvfile.Open(data, t.findHeader)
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

// findHeader takes the first line that any separator splits into a format's columns.
func (t *table) findHeader(lines []string) (csvfile.Header, error) {
	for i, line := range lines {
		for _, separator := range csvfile.Separators {
			header := csvfile.Header{Line: i + 1, Separator: separator, Headings: csvfile.Split(line, separator)}
			keys := make([]string, len(header.Headings))
			for column, heading := range header.Headings {
				keys[column] = columnKey(heading)
			}
			if t.format = recognise(keys); t.format != nil {
				return header, t.indexColumns(header, keys)
			}
		}
	}
	first, _, _ := strings.Cut(strings.TrimSpace(strings.Join(lines, "")), "\n")
	return csvfile.Header{}, fmt.Errorf("%s: starts with %.60q and has %w", t.path, strings.TrimSpace(first), errUnknownFormat)
}

func (t *table) indexColumns(header csvfile.Header, keys []string) error {
	t.columns = map[string]int{}
	for i, key := range keys {
		switch {
		case slices.Contains(t.format.values, key), t.format == counts2019 && csvfile.IsDigits(key):
			t.values = append(t.values, i)
		case !slices.Contains(t.format.names, key):
			continue
		}
		if _, twice := t.columns[key]; twice {
			return fmt.Errorf("%s, line %d: two columns are named %q; remove or rename one", t.path, header.Line, header.Headings[i])
		}
		t.columns[key] = i
	}
	return nil
}

// each visits the rows of data until visit fails. A row is valid only during its visit.
func (t *table) each(visit func(row) error) error {
	var refusal error // from visit, whose errors name the file already
	err := t.Each(func(line int, cells []string) error {
		if r := newRow(t, line, cells); !r.repeatsHeader() {
			refusal = visit(r)
		}
		return refusal
	})
	if err != nil && refusal == nil {
		return fmt.Errorf("%s, %w", t.path, err)
	}
	return refusal
}

// survey learns how the file writes numbers and dates, since a value that is ambiguous alone may
// be settled by any other. It also refuses a file that is too long to load.
func (t *table) survey() error {
	t.numbers = t.NumberStyle()
	rows := 0
	return t.each(func(r row) error {
		if rows++; rows > maxCalls {
			return tooManyCalls(t.path)
		}
		for _, column := range t.values {
			t.numbers.Observe(r.cell(column))
			t.dates.observe(r.cell(column))
		}
		return nil
	})
}
