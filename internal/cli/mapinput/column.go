package mapinput

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hotpin/hotpin/internal/base/csvfile"
)

// A kind is what a cell could be, going by its own text alone.
type kind int

const (
	missing  kind = iota // empty, or a marker such as N/A
	word                 // anything that is not written like a number
	whole                // 7 or 1,200,000
	quantity             // -7, 1.5 or 1e5, which no identifier looks like
	grouped              // 192.168.100.200 or 555 123 456, which is a number only among other numbers
	code                 // +4930123 or over 15 digits, which is a number only among quantities
	padded               // 01067, whose zero a number would lose
)

var (
	paddedNumeral  = regexp.MustCompile(`^[-+−]?0\d`)
	codeNumeral    = regexp.MustCompile(`^(\+[\d ]+|-?\d{16,})$`)
	groupedNumeral = regexp.MustCompile(`^\d+((\.\d{3}){2,}|( \d{3})+)$`)
	wholeNumeral   = regexp.MustCompile(`^\d+(,\d{3})*$`)
)

func kindOf(text string) kind {
	switch {
	case csvfile.IsMissing(text):
		return missing
	case !csvfile.IsNumeral(text) || overflows(text):
		return word
	case paddedNumeral.MatchString(text):
		return padded
	case codeNumeral.MatchString(text):
		return code
	case groupedNumeral.MatchString(text):
		return grouped
	case wholeNumeral.MatchString(text):
		return whole
	}
	return quantity
}

// overflows reports whether a numeral is too large for a float, as the identifier 12e345 is.
func overflows(numeral string) bool {
	number, err := strconv.ParseFloat(strings.Replace(numeral, ",", ".", 1), 64)
	return err != nil && number != 0
}

type cell struct {
	text   string
	line   int
	quoted bool
	kind   kind
}

// A column is numbers or text as a whole, so that a function is never given 10115 in one call and
// "01067" in the next.
type column struct {
	name       string
	cells      []cell
	quotesText bool // true if the header and every cell so far are in quote marks, apart from NA, as R writes text
	isNumber   bool
	reason     *cell // for a column of text that has numbers in it, the first cell that is not a number
}

func (c *column) add(cell cell) {
	cell.kind = kindOf(strings.TrimSpace(cell.text))
	c.quotesText = c.quotesText && (cell.quoted || cell.text == "NA" || cell.text == "")
	c.cells = append(c.cells, cell)
}

// countsRows reports whether the cells are 0, 1, 2 and so on, or the same from 1.
func (c *column) countsRows() bool {
	first := 0
	if len(c.cells) > 0 && c.cells[0].text == "1" {
		first = 1
	}
	for i, cell := range c.cells {
		if cell.text != strconv.Itoa(first+i) {
			return false
		}
	}
	return true
}

// inferType makes the column numbers if it has at least as many of them as it has different words.
// Those words are then reported as errors. A column of whole numbers in which one is an identifier is text.
func (c *column) inferType() {
	count, words := map[kind]int{}, map[string]bool{}
	for _, cell := range c.cells {
		if count[cell.kind]++; cell.kind == word || cell.kind == padded {
			words[cell.text] = true
		}
	}
	numbers := count[whole] + count[quantity]
	if numbers == 0 {
		return
	}
	areIdentifiers := count[quantity] == 0 && count[code]+count[padded] > 0
	if c.isNumber = !areIdentifiers && numbers+count[grouped]+count[code] >= len(words); !c.isNumber {
		c.reason = &c.cells[slices.IndexFunc(c.cells, func(cell cell) bool { return cell.kind == word || cell.kind == padded || cell.kind == code })]
	}
}

// hasBareNumbers reports whether the column is numbers, and none of its cells is in quote marks.
func (c *column) hasBareNumbers() bool {
	return c.isNumber && !slices.ContainsFunc(c.cells, func(cell cell) bool { return cell.quoted })
}

// value returns a cell as JSON. An error's text continues a sentence that begins with the cell's text.
func (c *column) value(row int, numbers numberReader) (string, error) {
	cell := c.cells[row]
	switch {
	case !c.isNumber && c.quotesText && cell.text == "NA" && !cell.quoted:
		return "null", nil
	case !c.isNumber:
		return quote(cell.text), nil
	case cell.kind == missing:
		return "null", nil
	case cell.kind == word:
		return "", errStrayWord
	case cell.kind == padded:
		return "", errLeadingZero
	}
	return numbers.rewrite(strings.TrimSpace(cell.text))
}

// String tells the user how the column was understood.
func (c *column) String() string {
	if c.reason != nil {
		return fmt.Sprintf("%q (text, because of %.40q on line %d)", c.name, c.reason.text, c.reason.line)
	}
	if !c.isNumber {
		return fmt.Sprintf("%q (text)", c.name)
	}
	if i := slices.IndexFunc(c.cells, func(cell cell) bool { return cell.kind == missing }); i >= 0 {
		return fmt.Sprintf("%q (number, or null as on line %d)", c.name, c.cells[i].line)
	}
	return fmt.Sprintf("%q (number)", c.name)
}
