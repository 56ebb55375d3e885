package csvfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"
)

// A Row is one record of a file. A blank line is a row of one empty cell.
type Row struct {
	Line  int // where it begins, from 1
	Cells []string

	records *csv.Reader // the reader that has just read it, or nil if no cell is quoted
	source  []byte      // its lines, as they are in the file
}

// IsBlank reports whether none of the row's cells has anything but spaces.
func (r Row) IsBlank() bool { return width(r.Cells) == 0 }

// IsQuoted reports whether a cell was enclosed in quote marks.
func (r Row) IsQuoted(cell int) bool {
	_, rest := r.cutBefore(cell)
	return bytes.HasPrefix(rest, []byte(`"`))
}

// Text returns a cell without the spaces that only set it apart from the separators.
func (r Row) Text(cell int) string {
	if before, _ := r.cutBefore(cell); bytes.HasSuffix(before, []byte(" ")) && !r.IsQuoted(cell) {
		return strings.TrimRight(r.Cells[cell], " ") // The reader has already trimmed the leading spaces.
	}
	return r.Cells[cell]
}

// cutBefore splits the row's source where a cell begins.
func (r Row) cutBefore(cell int) (before, rest []byte) {
	if r.records == nil {
		return nil, nil
	}
	first, _ := r.records.FieldPos(0)
	line, column := r.records.FieldPos(cell)
	source := r.source
	for range line - first {
		_, source, _ = bytes.Cut(source, []byte("\n"))
	}
	start := min(column-1, len(source))
	return source[:start], source[start:]
}

// width counts cells up to the last that is not blank, since spreadsheets pad their rows.
func width(cells []string) int {
	n := len(cells)
	for n > 0 && strings.TrimSpace(cells[n-1]) == "" {
		n--
	}
	return n
}

// readQuoted visits the rows of text, whose cells may be quoted and whose first line has the given number.
func readQuoted(text io.Reader, separator rune, firstLine int, visit func(Row) error) error {
	var unvisited bytes.Buffer
	records := newReader(io.TeeReader(text, &unvisited), separator)
	for line := firstLine; ; {
		offset := records.InputOffset()
		cells, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("line %d: %w; put the whole cell in quotes and double those inside it", firstLine+bad.StartLine-1, bad.Err)
		}
		if err != nil {
			return err
		}
		source := unvisited.Next(int(records.InputOffset() - offset))
		for start, _ := records.FieldPos(0); line < firstLine+start-1; line++ { // encoding/csv skips blank lines.
			if err := visit(Row{Line: line, Cells: []string{""}}); err != nil {
				return err
			}
			_, source, _ = bytes.Cut(source, []byte("\n"))
		}
		if err := visit(Row{Line: line, Cells: cells, records: records, source: source}); err != nil {
			return err
		}
		line += bytes.Count(source, []byte("\n"))
	}
}

// readLiteral is readQuoted for text in which quote marks have no meaning.
func readLiteral(text *bufio.Reader, separator rune, firstLine int, visit func(Row) error) error {
	for line := firstLine; ; line++ {
		source, err := text.ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if source == "" {
			return nil
		}
		if err := visit(Row{Line: line, Cells: splitLiteral(source, separator)}); err != nil {
			return err
		}
	}
}

func splitLiteral(line string, separator rune) []string {
	return strings.Split(strings.TrimRight(line, "\r\n"), string(separator))
}

func newReader(r io.Reader, separator rune) *csv.Reader {
	c := csv.NewReader(r)
	c.Comma = separator
	c.FieldsPerRecord = -1
	c.TrimLeadingSpace = separator != '\t' // It would swallow empty cells.
	c.ReuseRecord = true
	return c
}
