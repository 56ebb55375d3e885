package csvfile

import (
	"fmt"
	"slices"
	"strings"
)

// ambiguity says why a header that was found by its shape could be a title or data, or
// returns "". A wrong guess would lose a row or invent one, unnoticed.
func (r sample) ambiguity() string {
	above, header, below := r.records[:r.header], r.records[r.header], r.records[r.header+1:]
	headings := header.cells[:width(header.cells)]
	if i := slices.IndexFunc(headings, IsNumeral); i >= 0 && !numbersAreNames(headings, below) {
		return fmt.Sprintf("%q is a number (in a file of one column, a decimal comma needs quotes or a point)", headings[i])
	}
	if ambiguity := ambiguityFromBelow(headings, below); ambiguity != "" {
		return ambiguity
	}
	if len(above) == 0 {
		return ""
	}
	previous, separator := above[len(above)-1], string(r.separator)
	if previous.isBlank() || strings.HasPrefix(previous.source, "sep=") { // The second is a hint for Excel.
		return ""
	}
	isPadded := strings.HasSuffix(strings.TrimRight(previous.source, "\r\n"), separator)
	hasTitle := strings.Contains(strings.TrimSpace(above[0].source), " ") // A title has several words.
	hasRows := slices.ContainsFunc(below, func(r record) bool { return !r.isBlank() })
	switch {
	case isPadded && len(headings) == 2:
		return "the line above could be a header whose second column has no name"
	case !isPadded && (!hasRows || !hasTitle || strings.Contains(header.source, separator+" ")):
		return fmt.Sprintf("the file could be one column, whose cells need quotes around their %q", r.separator)
	}
	return ""
}

// ambiguityFromBelow says why the real header could be further down.
func ambiguityFromBelow(headings []string, below []record) string {
	gap := slices.IndexFunc(below, func(r record) bool { return !r.isBlank() })
	if gap < 0 {
		return ""
	}
	if len(headings) == 1 && strings.TrimSpace(below[0].source) == "" {
		return "it has one name and a blank row below, like a title"
	}
	next, rest := below[gap], below[gap+1:]
	if slices.ContainsFunc(next.cells, IsNumeral) {
		return ""
	}
	if isDoubleSpaced := len(rest) > 1 && rest[0].isBlank() && !rest[1].isBlank(); gap > 0 && !isDoubleSpaced {
		return "it has a blank row below, like a title, and then one that could be a header"
	}
	if word := wordAboveNumbers(next.cells, rest); word != "" {
		return fmt.Sprintf("line %d has a word above a column of numbers, like a header: %.40q", next.line, word)
	}
	return ""
}

// numbersAreNames reports whether the numbers in a row are plainly the names of columns, as years
// are, so that the row is not data.
func numbersAreNames(row []string, below []record) bool {
	if wordAboveNumbers(row, below) != "" {
		return true
	}
	var numbers, values []string
	for i, cell := range row {
		if IsNumeral(cell) {
			numbers, values = append(numbers, cell), append(values, column(below, i)...)
		}
	}
	hasIndex := row[0] == "" // pandas and R give no name to the column of row labels.
	if hasIndex && slices.Equal(row[2:], columnNumbers(len(row)-2)) && row[1] == "0" {
		return true // pandas numbers the columns that have no names.
	}
	if !all(numbers, isYear) || (len(values) > 0 && all(values, isYear)) {
		return false
	}
	// One number alone could be an amount that only looks like a year, unless it is unlike those below.
	return len(numbers) > 1 || hasIndex || !all(values, IsDigits)
}

// wordAboveNumbers returns a cell of row that is a word and has only numbers below it, or "".
func wordAboveNumbers(row []string, below []record) string {
	for i, cell := range row {
		if values := column(below, i); !IsMissing(cell) && !IsNumeral(cell) && len(values) > 0 && all(values, IsNumeral) {
			return cell
		}
	}
	return ""
}

// column returns the cells of one column that are not missing.
func column(records []record, i int) (cells []string) {
	for _, r := range records {
		if i < len(r.cells) && !IsMissing(r.cells[i]) {
			cells = append(cells, r.cells[i])
		}
	}
	return cells
}

func isYear(cell string) bool {
	return len(cell) == 4 && IsDigits(cell) && cell >= "1800" && cell <= "2100"
}

func all(cells []string, is func(string) bool) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return !is(cell) })
}
