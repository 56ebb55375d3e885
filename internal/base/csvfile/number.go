package csvfile

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// ErrNotNumber is for a cell that is not a number in any style. Its text, like errAmbiguous's, is meant to follow the cell's value.
	ErrNotNumber = errors.New("is not a number; write one such as 1.5, with no unit")
	// errAmbiguous is for a number such as 1,234, when nothing else in the file settles its meaning.
	errAmbiguous = errors.New("could have decimals or thousands; save the file with commas between cells, decimal points and no thousands separators")
)

// A NumberStyle records which decimal marks a file has been seen to use beyond doubt.
type NumberStyle struct {
	Point, Comma bool
	// PointMayGroup is true if the file could come from a place where 1.234 is over a thousand.
	// Such places do not separate cells with commas.
	PointMayGroup bool
}

// NumberStyle returns what is known of the table's numbers before any has been observed.
func (t *Table) NumberStyle() NumberStyle {
	return NumberStyle{PointMayGroup: t.Header.Separator != ',' && len(t.Header.Headings) > 1}
}

// Observe learns from a cell, since a number that is ambiguous alone may be settled by any other.
func (n *NumberStyle) Observe(s string) {
	i := strings.LastIndexAny(s, ".,")
	if i < 0 {
		return
	}
	mark := s[i : i+1]
	if IsGrouped(s, mark) {
		if strings.Count(s, mark) == 1 {
			return
		}
		mark = otherMark(mark)
	}
	if _, err := parseWithMark(s, mark); err == nil {
		n.Point = n.Point || mark == "."
		n.Comma = n.Comma || mark == ","
	}
}

// Mark returns the decimal mark that s is written with, "." or ",".
func (n NumberStyle) Mark(s string) (string, error) {
	i := strings.LastIndexAny(s, ".,")
	if i < 0 {
		return ".", nil
	}
	switch mark := s[i : i+1]; {
	case !IsGrouped(s, mark):
		return mark, nil
	case strings.Count(s, mark) > 1:
		return otherMark(mark), nil
	case n.Point && n.Comma, !n.Point && !n.Comma && (mark == "," || n.PointMayGroup):
		return "", errAmbiguous
	case n.Comma:
		return ",", nil
	default:
		return ".", nil
	}
}

// Parse reads a number, which may have separators between its thousands, and may be NaN or infinite.
func (n NumberStyle) Parse(s string) (float64, error) {
	mark, err := n.Mark(s)
	if err != nil {
		return 0, err
	}
	return parseWithMark(s, mark)
}

func parseWithMark(s, mark string) (float64, error) {
	whole, fraction, hasFraction := strings.Cut(s, mark)
	for _, separator := range []string{otherMark(mark), " ", "\u00a0", "\u202f", "'", "’"} {
		if IsGrouped(whole, separator) {
			whole = strings.ReplaceAll(whole, separator, "")
		}
	}
	if strings.ContainsAny(whole, ".,_xX") {
		return 0, ErrNotNumber
	}
	if hasFraction {
		whole += "." + fraction
	}
	v, err := strconv.ParseFloat(whole, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return 0, ErrNotNumber
	}
	return v, nil
}

func otherMark(mark string) string {
	if mark == "." {
		return ","
	}
	return "."
}

// IsGrouped reports whether s could be a whole number with separator between its thousands.
func IsGrouped(s, separator string) bool {
	first, rest, ok := strings.Cut(strings.TrimPrefix(s, "-"), separator)
	if !ok || !IsDigits(first) || len(first) > 3 || first[0] == '0' {
		return false
	}
	for group := range strings.SplitSeq(rest, separator) {
		if len(group) != 3 || !IsDigits(group) {
			return false
		}
	}
	return true
}

// IsDigits reports whether s is one or more of 0 to 9, and nothing else.
func IsDigits(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}

// missingMarkers are what programs and people write for a number that is not known, in lower case.
var missingMarkers = []string{"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", `\n`, "-", "--", "–", "—", "?", ".", ".."}

// IsMissing reports whether a trimmed cell would mean "no value" in a column of numbers.
func IsMissing(cell string) bool {
	return slices.ContainsFunc(missingMarkers, func(marker string) bool { return strings.EqualFold(cell, marker) })
}

// A numeral has either decimal mark, and then either an exponent or separators between its thousands.
var numeral = regexp.MustCompile(`^[-+−]?(` +
	`(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d{1,3})?|` +
	`[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+)?|([ \x{a0}\x{202f}'’]\d{3})+([.,]\d+)?)` +
	`)$`)

// IsNumeral reports whether a trimmed cell is written like a number, in any country's style.
func IsNumeral(cell string) bool { return numeral.MatchString(cell) }
