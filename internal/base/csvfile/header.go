package csvfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Header is the row that names a table's columns.
type Header struct {
	Line      int // from 1; for a table without a header, that of its first row
	Separator rune
	Headings  []string // for a table without a header, the columns' numbers from 1
	Quoted    bool     // true if the first heading is in quote marks

	linesAbove int // how many lines come before the data
}

// Hints are what a caller knows about a file. With none, the header is found by the table's shape.
// Errors name HeaderLine and NoHeader by the flags that set them.
type Hints struct {
	HeaderLine int
	NoHeader   bool
	Tabs       bool                         // true if the file's name says that tabs separate its cells
	IsHeader   func(headings []string) bool // for a table whose columns are known
}

// ErrNoHeader is for a file in which [Hints.IsHeader] accepts no line.
var ErrNoHeader = errors.New("no header of a known format")

// A record is a row near the start of a file, under one of the separators that the file might have.
type record struct {
	line   int
	source string
	cells  []string // trimmed, and nil if the row has a stray quote mark
}

func (r record) isBlank() bool { return strings.Trim(r.source, Separators+" \"\r\n") == "" }

// A sample is the start of a file, split by one separator.
type sample struct {
	separator rune
	records   []record
	header    int // an index of records, or -1
}

// findHeader finds the separator and the header of a file that starts with this text.
func findHeader(start string, hints Hints) (Header, error) {
	r, err := bestSample(start, hints)
	if err != nil {
		return Header{}, err
	}
	found := r.records[r.header]
	header := Header{
		Line: found.line, Separator: r.separator, Headings: found.cells[:width(found.cells)],
		Quoted:     strings.HasPrefix(found.source, `"`),
		linesAbove: found.line + strings.Count(strings.TrimSuffix(found.source, "\n"), "\n"),
	}
	switch {
	case hints.NoHeader:
		header.Headings, header.Quoted, header.linesAbove = columnNumbers(max(len(found.cells), 1)), false, found.line-1
	case len(header.Headings) == 0:
		return header, fmt.Errorf("line %d is no header, being blank or having a stray quote; correct it, or give the header's line with --header-line", header.Line)
	case hints.HeaderLine == 0 && hints.IsHeader == nil:
		if ambiguity := r.ambiguity(); ambiguity != "" {
			return header, fmt.Errorf("line %d may not be the header, since %s; give the line of the column names with --header-line, or pass --no-header", header.Line, ambiguity)
		}
	}
	return header, nil
}

// bestSample chooses the separator under which the most rows are as wide as the header.
func bestSample(start string, hints Hints) (sample, error) {
	var best sample
	var bestFit int
	var tied rune
	separators := separatorsFor(start, hints)
	for _, separator := range separators {
		r := sample{separator: separator, records: split(start, separator)}
		r.header = hints.locate(r.records)
		switch fit := r.fit(); {
		case fit > bestFit:
			best, bestFit, tied = r, fit, 0
		case fit == bestFit && fit > 0 && best.separator != '\t': // Cells contain the others far more often than tabs.
			tied = separator
		}
	}
	if hasDecimalCommas := tied == ',' && !nonDecimalComma.MatchString(start); tied != 0 && !hasDecimalCommas {
		return best, fmt.Errorf("line %d: cells could be separated by %q or by %q; put quotes around the cells that contain one",
			best.records[best.header].line, tied, best.separator)
	}
	if bestFit == 0 {
		return oneColumn(start, rune(separators[len(separators)-1]), hints)
	}
	return best, nil
}

var nonDecimalComma = regexp.MustCompile(`(^|\D),|,(\D|$)`)

// separatorsFor returns the separators to try. The last is the one that a table of one column is read with.
func separatorsFor(start string, hints Hints) string {
	if hints.Tabs && (strings.Contains(start, "\t") || hints.NoHeader || !strings.ContainsAny(firstLine(start), Separators)) {
		return "\t"
	}
	return "\t|;,"
}

// oneColumn reads a file that no separator divides.
func oneColumn(start string, separator rune, hints Hints) (sample, error) {
	if hints.IsHeader != nil {
		return sample{}, fmt.Errorf("starts with %.60q and has %w", firstLine(start), ErrNoHeader)
	}
	r := sample{separator: separator, records: split(start, separator)}
	switch r.header = slices.IndexFunc(r.records, func(r record) bool { return !r.isBlank() }); {
	case r.header < 0:
		return r, errors.New("it is empty")
	case hints.HeaderLine != 0:
		if r.header = hints.locate(r.records); r.header < 0 {
			return r, fmt.Errorf("--header-line %d is not where a row begins among its first %d lines", hints.HeaderLine, r.records[len(r.records)-1].line)
		}
	}
	return r, nil
}

// locate returns the index of the header or, if there is none, of the first row. It returns -1 if no record qualifies.
func (h Hints) locate(records []record) int {
	switch {
	case h.HeaderLine != 0:
		return slices.IndexFunc(records, func(r record) bool { return r.line == h.HeaderLine })
	case h.NoHeader:
		return slices.IndexFunc(records, func(r record) bool { return len(r.cells) > 1 || !r.isBlank() })
	case h.IsHeader != nil:
		return slices.IndexFunc(records, func(r record) bool { return h.IsHeader(r.cells) })
	}
	return belowTitle(records)
}

// belowTitle returns the index of the first record that has several cells and is not a title. A
// title with a separator in it is known by the blank row, and then the wider one, below it.
func belowTitle(records []record) int {
	found, widest := -1, 1
	for i, r := range records {
		if width(r.cells) < 2 {
			continue
		}
		if found >= 0 && (width(r.cells) <= widest || !slices.ContainsFunc(records[found:i], record.isBlank)) {
			break
		}
		found, widest = i, width(r.cells)
	}
	return found
}

// fit counts the rows that are as wide as the header, itself included. It is 0 if there is only one column.
func (r sample) fit() (rows int) {
	if r.header < 0 || len(r.records[r.header].cells) < 2 {
		return 0
	}
	for _, row := range r.records[r.header:] {
		if len(row.cells) == len(r.records[r.header].cells) {
			rows++
		}
	}
	return rows
}

// split returns the records of text. It reads each one afresh, because a title need not be valid CSV.
func split(text string, separator rune) (records []record) {
	for line := 1; text != ""; {
		r := record{line: line, source: text}
		if end := strings.IndexByte(text, '\n'); end >= 0 {
			r.source = text[:end+1]
		}
		if !strings.Contains(r.source, `"`) {
			r.cells = splitLiteral(r.source, separator)
		} else if cells, length, err := firstRecord(text, separator); err == nil {
			r.cells, r.source = cells, text[:length]
		} else if separator == '\t' {
			r.cells = splitLiteral(r.source, separator)
		}
		for i, cell := range r.cells {
			r.cells[i] = strings.TrimSpace(cell)
		}
		records = append(records, r)
		line, text = line+strings.Count(r.source, "\n"), text[len(r.source):]
	}
	return records
}

func firstRecord(text string, separator rune) (cells []string, length int64, err error) {
	records := newReader(strings.NewReader(text), separator)
	cells, err = records.Read()
	return cells, records.InputOffset(), err
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.TrimSpace(line)
}

func columnNumbers(count int) []string {
	numbers := make([]string, count)
	for i := range numbers {
		numbers[i] = strconv.Itoa(i + 1)
	}
	return numbers
}
