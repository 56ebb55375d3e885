package mapinput

import (
	"errors"
	"strings"

	"github.com/hotpin/hotpin/internal/base/csvfile"
)

// Each of these errors continues a sentence that begins with a cell's text.
var (
	errStrayWord     = errors.New("is not a finite number, unlike the others there; correct it, empty it")
	errLeadingZero   = errors.New("has a leading zero, like a code, among numbers that are not codes; remove the zero")
	errAmbiguous     = errors.New("could have decimals or thousands; give the decimal mark with --decimal . or --decimal ,")
	errCommaInNumber = errors.New("could be a number or a list; pass --decimal , if it is a number")
)

// A numberReader knows how a table writes its numbers.
type numberReader struct {
	style        csvfile.NumberStyle
	commaMayList bool // true if "1,2" is as likely a list as a number
}

// newNumberReader takes the decimal mark that the user gave, or else learns it from the columns of numbers.
func newNumberReader(table *csvfile.Table, columns []*column, decimal string) numberReader {
	if decimal != "" {
		return numberReader{style: csvfile.NumberStyle{Point: decimal == ".", Comma: decimal == ","}}
	}
	n := numberReader{style: table.NumberStyle(), commaMayList: table.Header.Separator == ','}
	for _, c := range columns {
		for _, cell := range c.cells {
			if c.isNumber && cell.kind != word {
				n.style.Observe(withPlainSign(strings.TrimSpace(cell.text)))
			}
		}
	}
	return n
}

// rewrite returns a numeral as JSON, digit for digit.
func (n numberReader) rewrite(numeral string) (string, error) {
	numeral = withPlainSign(numeral)
	// A program that meant twelve and a half would seldom write 12.500, even among commas.
	n.style.PointMayGroup = n.style.PointMayGroup || strings.HasSuffix(numeral, "0")
	mark, err := n.style.Mark(numeral)
	if err != nil {
		return "", errAmbiguous
	}
	integer, fraction, hasMark := strings.Cut(numeral, mark)
	if mark == "," && n.commaMayList {
		return "", errCommaInNumber
	}
	integer = thousandsSeparators.Replace(integer)
	if !hasMark {
		return integer, nil
	}
	if integer == "" || integer == "-" { // JSON wants a digit on each side of the point.
		integer += "0"
	}
	if fraction == "" || !csvfile.IsDigits(fraction[:1]) {
		fraction = "0" + fraction
	}
	return integer + "." + fraction, nil
}

var thousandsSeparators = strings.NewReplacer(",", "", ".", "", " ", "", "\u00a0", "", "\u202f", "", "'", "", "’", "")

// withPlainSign removes a leading plus, and replaces a typographic minus.
func withPlainSign(numeral string) string {
	return strings.Replace(strings.TrimPrefix(numeral, "+"), "−", "-", 1)
}
