package trace

import (
	"errors"
	"math"
	"strings"

	"github.com/hotpin/hotpin/internal/base/csvfile"
)

var (
	errNotFinite = errors.New("is not a finite number; correct it or remove the row")
	errNegative  = errors.New("is negative; correct it or remove the row")
)

// parseAmount reads a finite number that is not negative.
func parseAmount(s string, style csvfile.NumberStyle) (float64, error) {
	v, err := style.Parse(s)
	switch {
	case err != nil:
		return 0, err
	case math.IsNaN(v) || math.IsInf(v, 0):
		return 0, errNotFinite
	case v < 0:
		return 0, errNegative
	}
	return v, nil
}

// parseCount is parseAmount for a whole number, where 1,234 can only mean thousands.
func parseCount(s string, style csvfile.NumberStyle) (float64, error) {
	// 1,000 is whole either way, so it is left to the file's style.
	if !style.Comma && csvfile.IsGrouped(s, ",") && !strings.HasSuffix(s, ",000") {
		style.Point = true
	}
	return parseAmount(s, style)
}
