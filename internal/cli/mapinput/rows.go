package mapinput

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/base/csvfile"
)

// indexName is the name of a first column that has none, which is how pandas and R write the labels of rows.
const indexName = "index"

var totalLabel = regexp.MustCompile(`(?i)^((grand )?totals?|sum):?$`)

// A sheet is a table that has been read into columns.
type sheet struct {
	csvfile.Header
	hasHeader bool
	lines     []int // where each row begins
	columns   []*column
	remarks   []string // sentences that tell the user what was left out, or may surprise
}

// readRows makes an argument of each row of a table: an object, or an array if there is no header.
func readRows(text []byte, tabs bool, options Options) ([]Line, string, error) {
	table, err := csvfile.Open(bytes.NewReader(text), csvfile.Hints{HeaderLine: options.HeaderLine, NoHeader: options.NoHeader, Tabs: tabs})
	if err != nil {
		return nil, "", err
	}
	s := &sheet{Header: table.Header, hasHeader: !options.NoHeader}
	if err := s.fill(table); err != nil {
		if s.hasHeader {
			err = fmt.Errorf("%w (the header was taken to be line %d, which --header-line overrides)", err, table.Header.Line)
		}
		return nil, "", err
	}
	if err := s.nameColumns(); err != nil {
		return nil, "", err
	}
	if err := s.typeColumns(options.Text); err != nil {
		return nil, "", err
	}
	if last := len(s.lines) - 1; last > 0 && totalLabel.MatchString(s.columns[0].cells[last].text) {
		s.remarks = append(s.remarks, fmt.Sprintf("Line %d looks like a total, but is a call like any other row.", s.lines[last]))
	}
	numbers := newNumberReader(table, s.columns, options.Decimal)
	lines := make([]Line, len(s.lines))
	for row, line := range s.lines {
		lines[row].Number = line
		if lines[row].Value, err = s.argument(row, numbers); err != nil {
			return nil, "", err
		}
	}
	return lines, s.String(), nil
}

// fill reads the rows. It keeps a row of empty cells, so that the results stay in line with the rows.
// But it drops such rows at the end, where spreadsheets leave them.
func (s *sheet) fill(table *csvfile.Table) error {
	for _, heading := range s.Headings {
		s.columns = append(s.columns, &column{name: heading, quotesText: s.Quoted})
	}
	used := 0
	err := table.Each(func(row csvfile.Row) error {
		if len(row.Cells) < len(s.columns) && !row.IsBlank() {
			return fmt.Errorf("line %d ends before the column %q; add the missing cells, even if they are empty", row.Line, s.Headings[len(row.Cells)])
		}
		if s.repeatsHeader(row) {
			return nil
		}
		s.lines = append(s.lines, row.Line)
		for i, c := range s.columns {
			if row.IsBlank() {
				c.add(cell{line: row.Line})
			} else {
				c.add(cell{text: row.Text(i), line: row.Line, quoted: row.IsQuoted(i)})
			}
		}
		if !row.IsBlank() || (len(s.columns) == 1 && row.IsQuoted(0)) { // pandas writes a lone missing value as "".
			used = len(s.lines)
		}
		return nil
	})
	if used < len(s.lines) {
		s.remarks = append(s.remarks, fmt.Sprintf("The empty rows at the end, from line %d, are left out.", s.lines[used]))
	}
	s.lines = s.lines[:used]
	for _, c := range s.columns {
		c.cells = c.cells[:used]
	}
	return err
}

// repeatsHeader reports whether a row is the header of another file that was joined to the first.
// With one column, such a row could as well be data.
func (s *sheet) repeatsHeader(row csvfile.Row) bool {
	isHeading := func(cell, heading string) bool { return strings.Trim(cell, " \ufeff") == heading }
	return s.hasHeader && len(row.Cells) > 1 && slices.EqualFunc(row.Cells, s.Headings, isHeading)
}

// nameColumns checks that each column has a name of its own. It names or drops an unnamed first column.
func (s *sheet) nameColumns() error {
	first := s.columns[0]
	if first.name == "" && first.countsRows() {
		s.columns = s.columns[1:]
		s.remarks = append(s.remarks, "The first column only numbers the rows, and is left out.")
	} else if first.name == "" && !slices.Contains(s.Headings, indexName) {
		first.name = indexName
	}
	seen := map[string]bool{}
	for i, c := range s.columns {
		switch {
		case c.name == "":
			return fmt.Errorf("line %d: column %d has no name; name it or remove it", s.Line, len(s.Headings)-len(s.columns)+i+1)
		case seen[c.name]:
			return fmt.Errorf("line %d: two columns are named %q; remove or rename one", s.Line, c.name)
		}
		seen[c.name] = true
	}
	return nil
}

// typeColumns decides which columns are numbers. Those named in text are not.
func (s *sheet) typeColumns(text []string) error {
	var names []string
	for _, c := range s.columns {
		names = append(names, c.name)
		if !slices.Contains(text, c.name) {
			c.inferType()
		}
	}
	// Where numbers are bare and text is quoted, as R writes them, a quoted numeral is text.
	if slices.ContainsFunc(s.columns, (*column).hasBareNumbers) {
		for _, c := range s.columns {
			c.isNumber = c.isNumber && !c.quotesText
		}
	}
	for _, name := range text {
		if !slices.Contains(names, name) {
			return fmt.Errorf("--text names %q, but the columns are %q", name, names)
		}
	}
	return nil
}

// argument writes a row as JSON. It keeps the order of the columns, which a Go map would lose.
func (s *sheet) argument(row int, numbers numberReader) (json.RawMessage, error) {
	members := make([]string, len(s.columns))
	for i, c := range s.columns {
		value, err := c.value(row, numbers)
		if err != nil {
			return nil, fmt.Errorf("line %d: %.80q in the column %q %w, or keep the column as it is with --text", s.lines[row], c.cells[row].text, c.name, err)
		}
		if members[i] = value; s.hasHeader {
			members[i] = quote(c.name) + ":" + value
		}
	}
	if s.hasHeader {
		return json.RawMessage("{" + strings.Join(members, ",") + "}"), nil
	}
	return json.RawMessage("[" + strings.Join(members, ",") + "]"), nil
}

// String tells the user how the table was understood.
func (s *sheet) String() string {
	columns := make([]string, len(s.columns))
	for i, c := range s.columns {
		columns[i] = c.String()
	}
	summary := fmt.Sprintf("Columns, from line %d: %s.", s.Line, strings.Join(columns, ", "))
	return strings.Join(append([]string{summary}, s.remarks...), " ")
}

func quote(s string) string {
	text, _ := json.Marshal(s) // A string always encodes.
	return string(text)
}
