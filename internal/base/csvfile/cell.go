package csvfile

import (
	"regexp"
	"slices"
	"strings"
)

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
