package trace

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/csvfile"
)

// A row is one record of a table. Its methods read cells, and their errors say which and where.
type row struct {
	table *table
	line  int
	cells []string
}

var errMissing = errors.New("is missing; fill it in or remove the row")

func newRow(t *table, line int, cells []string) row {
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	return row{table: t, line: line, cells: cells}
}

func (r row) cell(column int) string {
	if column >= len(r.cells) {
		return ""
	}
	return r.cells[column]
}

func (r row) repeatsHeader() bool {
	// A quick way out, since nearly every row is data.
	if r.table.format != counts2019 && strings.ContainsAny(r.cell(r.table.values[0]), "0123456789") {
		return false
	}
	for _, column := range r.table.values {
		if columnKey(r.cell(column)) != columnKey(r.table.csv.Header.Headings[column]) {
			return false
		}
	}
	// Minutes are headed by numbers, which a function's counts could match by chance.
	return r.table.format != counts2019 || columnKey(r.cell(r.table.columns["hashfunction"])) == "hashfunction"
}

// fault returns an error that gives a cell's place and value, followed by the problem, such as "is negative; ...".
func (r row) fault(column int, problem error) error {
	heading := r.table.csv.Header.Headings[column]
	if csvfile.IsDigits(heading) {
		heading = "minute " + heading
	}
	if r.cell(column) == "" {
		return fmt.Errorf("%s, line %d: %s %w", r.table.path, r.line, heading, errMissing)
	}
	return fmt.Errorf("%s, line %d: %s %.80q %w", r.table.path, r.line, heading, r.cell(column), problem)
}

// function returns the row's function, as app/function where names are unique only within an app.
func (r row) function() (string, error) {
	parts := make([]string, 0, 2)
	for _, key := range r.table.format.names {
		column := r.table.columns[key]
		if r.cell(column) == "" {
			return "", r.fault(column, errMissing)
		}
		parts = append(parts, r.cell(column))
	}
	return strings.Join(parts, "/"), nil
}

// count reads a number of calls or tokens.
func (r row) count(column int) (int, error) {
	n, err := parseCount(r.cell(column), r.table.numbers)
	switch {
	case err != nil:
		return 0, r.fault(column, err)
	case n != math.Trunc(n):
		return 0, r.fault(column, errors.New("is not a whole number; round it, or remove its thousands separator"))
	case n > maxCalls:
		return 0, r.fault(column, fmt.Errorf("is more than %d million; correct it or remove the row", maxCalls/1_000_000))
	}
	return int(n), nil
}

func (r row) duration(column int, unit time.Duration) (time.Duration, error) {
	n, err := parseAmount(r.cell(column), r.table.numbers)
	if err != nil {
		return 0, r.fault(column, err)
	}
	if n > float64(maxSpan/unit) {
		return 0, r.fault(column, fmt.Errorf("is over a year; correct it or write it in units of %v", unit))
	}
	return scale(n, unit), nil
}

// instant reads seconds or a date.
func (r row) instant(column int) (instant, error) {
	seconds, err := parseAmount(r.cell(column), r.table.numbers)
	var i instant
	switch {
	case errors.Is(err, csvfile.ErrNotNumber):
		i, err = r.table.dates.parse(r.cell(column))
	case err == nil:
		i, err = fromSeconds(seconds)
	}
	if err == nil && i.clock == traceClock {
		err = r.table.seconds.extend(i, r.line)
	}
	if err != nil {
		return instant{}, r.fault(column, err)
	}
	i.column = column
	return i, nil
}

// scale rounds to the microsecond, which a float64 still holds exactly at the size of a Unix time.
func scale(n float64, unit time.Duration) time.Duration {
	whole, fraction := math.Modf(n)
	return time.Duration(whole)*unit + time.Duration(fraction*float64(unit)).Round(time.Microsecond)
}

// parseAmount reads a finite number that is not negative.
func parseAmount(s string, style csvfile.NumberStyle) (float64, error) {
	v, err := style.Parse(s)
	switch {
	case err != nil:
		return 0, err
	case math.IsNaN(v) || math.IsInf(v, 0):
		return 0, errors.New("is not a finite number; correct it or remove the row")
	case v < 0:
		return 0, errors.New("is negative; correct it or remove the row")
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
