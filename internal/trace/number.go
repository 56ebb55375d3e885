package trace

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

var (
	errNotNumber = errors.New("is not a number; write one such as 1.5, with no unit")
	errNotFinite = errors.New("is not a finite number; correct it or remove the row")
	errNegative  = errors.New("is negative; correct it or remove the row")
	errAmbiguous = errors.New("could have decimals or thousands; write every number with a decimal point and no thousands separator")
)

// A numberStyle records which decimal marks a file has been seen to use beyond doubt.
type numberStyle struct{ point, comma bool }

func (n *numberStyle) observe(s string) {
	i := strings.LastIndexAny(s, ".,")
	if i < 0 || isGrouped(s, s[i:i+1]) {
		return
	}
	if _, err := parseWithMark(s, s[i:i+1]); err == nil {
		n.point = n.point || s[i] == '.'
		n.comma = n.comma || s[i] == ','
	}
}

// parse reads a finite number that is not negative.
func (n numberStyle) parse(s string) (float64, error) {
	i := strings.LastIndexAny(s, ".,")
	if i < 0 {
		return parseWithMark(s, ".")
	}
	mark := s[i : i+1]
	if isGrouped(s, mark) {
		switch {
		case strings.Count(s, mark) > 1:
			mark = otherMark(mark)
		case n.point && n.comma, !n.point && !n.comma && mark == ",":
			return 0, errAmbiguous
		case n.comma:
			mark = ","
		default:
			mark = "."
		}
	}
	return parseWithMark(s, mark)
}

// parseCount is parse for a whole number, where 1,234 can only mean thousands.
func (n numberStyle) parseCount(s string) (float64, error) {
	// 1,000 is whole either way, so it is left to the file's style.
	if !n.comma && isGrouped(s, ",") && !strings.HasSuffix(s, ",000") {
		return parseWithMark(s, ".")
	}
	return n.parse(s)
}

func parseWithMark(s, mark string) (float64, error) {
	whole, fraction, hasFraction := strings.Cut(s, mark)
	for _, separator := range []string{otherMark(mark), " ", "\u00a0", "\u202f", "'", "’"} {
		if isGrouped(whole, separator) {
			whole = strings.ReplaceAll(whole, separator, "")
		}
	}
	if strings.ContainsAny(whole, ".,_xX") {
		return 0, errNotNumber
	}
	if hasFraction {
		whole += "." + fraction
	}
	v, err := strconv.ParseFloat(whole, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, errNotNumber
	case math.IsNaN(v) || math.IsInf(v, 0):
		return 0, errNotFinite
	case v < 0:
		return 0, errNegative
	}
	return v, nil
}

func otherMark(mark string) string {
	if mark == "." {
		return ","
	}
	return "."
}

// isGrouped reports whether s could be a whole number with separator between its thousands.
func isGrouped(s, separator string) bool {
	first, rest, ok := strings.Cut(s, separator)
	if !ok || !isDigits(first) || len(first) > 3 || first[0] == '0' {
		return false
	}
	for group := range strings.SplitSeq(rest, separator) {
		if len(group) != 3 || !isDigits(group) {
			return false
		}
	}
	return true
}

func isDigits(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}
