package trace

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/hotpin/hotpin/internal/base/csvfile"
)

// A format is a kind of CSV file, known by the columns in its header.
type format struct {
	names, values []string // the columns that name a function, and those with numbers or dates
	// parse reads a row that stands for one call; it is nil if rows stand for something else.
	parse func(row) (function string, arrival instant, duration time.Duration, err error)
}

var (
	native        = &format{names: []string{"function"}, values: []string{"arrival", "duration"}, parse: parseNative}
	azure2021     = &format{names: []string{"app", "func"}, values: []string{"endtimestamp", "duration"}, parse: parse2021}
	azureLLM      = &format{values: []string{"timestamp", "contexttokens", "generatedtokens"}, parse: parseLLM}
	durations2019 = &format{names: []string{"hashapp", "hashfunction"}, values: []string{"average"}}
	counts2019    = &format{names: []string{"hashapp", "hashfunction"}} // and a column for each minute
)

const knownFormats = `a trace is one of
  hotpin's own          a CSV with the columns arrival, function, duration (in seconds)
  Azure Functions 2019  a folder with a CSV of HashApp, HashFunction, 1, 2, ... and one of HashApp, HashFunction, Average
  Azure Functions 2021  a CSV with the columns app, func, end_timestamp, duration
  Azure LLM 2023        a CSV with the columns TIMESTAMP, ContextTokens, GeneratedTokens`

// recognise returns the format with these column keys, or nil.
func recognise(keys []string) *format {
	absent := func(key string) bool { return !slices.Contains(keys, key) }
	for _, f := range []*format{native, azure2021, azureLLM, durations2019, counts2019} {
		if slices.ContainsFunc(f.names, absent) || slices.ContainsFunc(f.values, absent) {
			continue
		}
		if f != counts2019 || slices.ContainsFunc(keys, csvfile.IsDigits) {
			return f
		}
	}
	return nil
}

func columnKeys(headings []string) []string {
	keys := make([]string, len(headings))
	for i, heading := range headings {
		keys[i] = columnKey(heading)
	}
	return keys
}

// columnKey reduces a heading to what stays the same however it is typed.
func columnKey(heading string) string {
	// A spreadsheet formats the headings of minutes like the numbers below them.
	if n, err := parseCount(strings.TrimSpace(heading), csvfile.NumberStyle{}); err == nil {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || strings.ContainsRune("_-#\ufeff", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, heading)
}

func parseNative(r row) (string, instant, time.Duration, error) {
	name, errName := r.function()
	arrival, errArrival := r.instant(r.table.columns["arrival"])
	duration, errDuration := r.duration(r.table.columns["duration"], time.Second)
	return name, arrival, duration, errors.Join(errName, errArrival, errDuration)
}

func parse2021(r row) (string, instant, time.Duration, error) {
	name, errName := r.function()
	arrival, errEnd := r.instant(r.table.columns["endtimestamp"])
	duration, errDuration := r.duration(r.table.columns["duration"], time.Second)
	// Microsoft altered the timestamps, so a call can seem to arrive before the trace began.
	arrival.at = max(arrival.at-duration, 0)
	return name, arrival, duration, errors.Join(errName, errEnd, errDuration)
}

// The LLM traces have neither names nor durations, so they get those of a typical model server.
const (
	llmFunction       = "llm"
	perContextToken   = 200 * time.Microsecond
	perGeneratedToken = 20 * time.Millisecond
)

func parseLLM(r row) (string, instant, time.Duration, error) {
	arrival, errArrival := r.instant(r.table.columns["timestamp"])
	in, errIn := r.count(r.table.columns["contexttokens"])
	out, errOut := r.count(r.table.columns["generatedtokens"])
	duration := time.Duration(in)*perContextToken + time.Duration(out)*perGeneratedToken
	return llmFunction, arrival, duration, errors.Join(errArrival, errIn, errOut)
}
