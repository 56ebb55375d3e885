package inputs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/csvfile"
)

var (
	// A plain number survives as one, whatever reads the JSON. What has a leading zero or a plus, or
	// more digits than a float holds, is an id or a code, as is 12e345 without the exponent's sign.
	plain = regexp.MustCompile(`^-?(0|[1-9]\d{0,14})([.,]\d+)?([eE][-+]\d{1,3})?$`)
	// A numeral is a plain number or one with separators between its thousands. Several points alone
	// do not count, nor ordinary spaces, since that is how addresses and telephone numbers look.
	numeral = regexp.MustCompile(plain.String() + `|^-?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+,\d+|([\x{a0}\x{202f}]\d{3})+([.,]\d+)?)$`)
)

var errCommaInNumber = errors.New("could be a number or a list; write numbers with a decimal point")

type row struct {
	line  int
	cells []string
}

// readRows makes an object of each row. A whole column is numbers or text, so that a function is
// never given 10115 in one call and "01067" in the next.
func readRows(text []byte, options Options) ([]Line, string, error) {
	table, err := csvfile.Open(bytes.NewReader(text), func(lines []string) (csvfile.Header, error) {
		return findHeader(lines, options.HeaderLine)
	})
	if err != nil {
		return nil, "", err
	}
	rows, err := collect(table)
	if err != nil {
		return nil, "", fmt.Errorf("%w (the header was taken to be line %d, which --header-line overrides)", err, table.Line)
	}
	for _, name := range options.Text {
		if !slices.Contains(table.Headings, name) {
			return nil, "", fmt.Errorf("--text names %q, but the columns are %q", name, table.Headings)
		}
	}
	s := survey(table, rows, options.Text)
	lines := make([]Line, len(rows))
	for i, r := range rows {
		lines[i].Number = r.line
		if lines[i].Value, err = s.object(r); err != nil {
			return nil, "", err
		}
	}
	return lines, s.String(), nil
}

func collect(table *csvfile.Table) (rows []row, err error) {
	isHeading := func(cell, heading string) bool { return strings.Trim(cell, " \ufeff") == heading }
	err = table.Each(func(line int, cells []string) error {
		if len(cells) < len(table.Headings) {
			return fmt.Errorf("line %d ends before the column %q; add the missing cells, even if they are empty", line, table.Headings[len(cells)])
		}
		// Files that were joined repeat their header. With one column, that could as well be data.
		if len(cells) == 1 || !slices.EqualFunc(cells, table.Headings, isHeading) {
			rows = append(rows, row{line, slices.Clone(cells)})
		}
		return nil
	})
	return rows, err
}

// A schema is what a table's rows have shown about its columns.
type schema struct {
	csvfile.Header
	columns []column
	numbers csvfile.NumberStyle
}

type column struct {
	isNumber bool
	spoiler  string // the first cell that keeps a column with numbers in it from being numbers
}

func survey(table *csvfile.Table, rows []row, text []string) schema {
	s := schema{Header: table.Header, columns: make([]column, len(table.Headings)), numbers: table.NumberStyle()}
	for i, heading := range s.Headings {
		if slices.Contains(text, heading) {
			continue
		}
		style, hasNumber, spoiler := s.numbers, false, ""
		for _, r := range rows {
			if cell := strings.TrimSpace(r.cells[i]); numeral.MatchString(cell) {
				style.Observe(cell)
				hasNumber = true
			} else if cell != "" && spoiler == "" {
				spoiler = fmt.Sprintf("%.40q on line %d", cell, r.line)
			}
		}
		switch {
		case hasNumber && spoiler == "":
			s.columns[i].isNumber, s.numbers = true, style
		case hasNumber:
			s.columns[i].spoiler = spoiler
		}
	}
	return s
}

// object keeps the order of the columns, which a Go map would lose.
func (s schema) object(r row) (json.RawMessage, error) {
	object := []byte{'{'}
	for i, cell := range r.cells {
		value := quote(cell)
		if s.columns[i].isNumber {
			var err error
			if value, err = s.number(strings.TrimSpace(cell)); err != nil {
				return nil, fmt.Errorf("line %d: %q in the column %q %w, or keep the column as it is with --text", r.line, cell, s.Headings[i], err)
			}
		}
		object = fmt.Appendf(object, "%s:%s,", quote(s.Headings[i]), value)
	}
	object[len(object)-1] = '}'
	return object, nil
}

// number rewrites a numeral as JSON, digit for digit.
func (s schema) number(cell string) (string, error) {
	if cell == "" {
		return "null", nil
	}
	cell = strings.Join(strings.Fields(cell), "")
	switch mark, err := s.numbers.Mark(cell); {
	case err != nil:
		return "", err
	case mark == ".":
		return strings.ReplaceAll(cell, ",", ""), nil
	case s.Separator == ',': // Where commas separate, "1,2" is as likely a list.
		return "", errCommaInNumber
	default:
		return strings.NewReplacer(".", "", ",", ".").Replace(cell), nil
	}
}

func (s schema) String() string {
	columns := make([]string, len(s.Headings))
	for i, heading := range s.Headings {
		kind := "text"
		if c := s.columns[i]; c.isNumber {
			kind = "number"
		} else if c.spoiler != "" {
			kind = "text, because of " + c.spoiler
		}
		columns[i] = fmt.Sprintf("%q (%s)", heading, kind)
	}
	return fmt.Sprintf("Columns, from line %d: %s.", s.Line, strings.Join(columns, ", "))
}

func quote(s string) string {
	text, _ := json.Marshal(s) // A string always encodes.
	return string(text)
}
