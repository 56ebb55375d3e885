package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/hotpin/hotpin/internal/base/csvfile"
)

// A table is a CSV file of a known format.
type table struct {
	csv  *csvfile.Table
	file *os.File
	path string

	format  *format
	columns map[string]int // the format's columns, by key
	values  []int          // those of them that hold numbers or dates

	numbers csvfile.NumberStyle
	dates   dateStyle
	seconds timeRange // covers the times that have been read as seconds from the start
}

func openTable(path string) (*table, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	t := &table{path: path, file: f}
	data, err := rereadable(f)
	if err == nil {
		err = t.readHeader(data)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return t, nil
}

// formatOf returns the format of the file at path, or nil if it has none. It reads only the file's start.
func formatOf(path string) (*format, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	t := &table{path: path}
	if err := t.readHeader(io.NewSectionReader(f, 0, csvfile.HeaderWindow)); err != nil && !errors.Is(err, csvfile.ErrNoHeader) {
		return nil, err
	}
	return t.format, nil
}

// rereadable returns f itself or, if it is a pipe, a copy.
func rereadable(f *os.File) (io.ReaderAt, error) {
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
		return f, nil
	}
	data, err := io.ReadAll(f)
	return bytes.NewReader(data), err
}

// readHeader finds the header of a known format, and that format's columns in it.
func (t *table) readHeader(data io.ReaderAt) (err error) {
	isHeader := func(headings []string) bool { return recognise(columnKeys(headings)) != nil }
	t.csv, err = csvfile.Open(data, csvfile.Hints{IsHeader: isHeader})
	if errors.Is(err, csvfile.ErrNoHeader) {
		return fmt.Errorf("%s: %w; %s", t.path, err, knownFormats)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", t.path, err)
	}
	keys := columnKeys(t.csv.Header.Headings)
	t.format = recognise(keys)
	t.columns = map[string]int{}
	for i, key := range keys {
		switch {
		case slices.Contains(t.format.values, key), t.format == counts2019 && csvfile.IsDigits(key):
			t.values = append(t.values, i)
		case !slices.Contains(t.format.names, key):
			continue
		}
		if _, twice := t.columns[key]; twice {
			return fmt.Errorf("%s, line %d: two columns are named %q; remove or rename one", t.path, t.csv.Header.Line, t.csv.Header.Headings[i])
		}
		t.columns[key] = i
	}
	return nil
}

// each visits the rows of data until visit fails. A row is valid only during its visit.
func (t *table) each(visit func(row) error) error {
	var visitErr error // from visit, whose errors name the file already
	err := t.csv.Each(func(record csvfile.Row) error {
		if r := newRow(t, record.Line, record.Cells); !record.IsBlank() && !r.repeatsHeader() {
			visitErr = visit(r)
		}
		return visitErr
	})
	if err != nil && visitErr == nil {
		return fmt.Errorf("%s, %w", t.path, err)
	}
	return visitErr
}

// learnStyles learns how the file writes numbers and dates, since a value that is ambiguous alone
// may be settled by any other. It also refuses a file that is too long to load.
func (t *table) learnStyles() error {
	t.numbers = t.csv.NumberStyle()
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
