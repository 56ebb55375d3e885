package trace

import (
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/csvfile"
)

// minDuration stands in for the averages that Azure rounded down to 0 ms.
const minDuration = time.Millisecond

// readCounts reads an Azure Functions 2019 invocations file, which counts the calls in each minute.
func readCounts(t *table) ([]Function, error) {
	counts, err := countCalls(t)
	if err != nil {
		return nil, err
	}
	path, err := durationsBeside(t.path)
	if err != nil {
		return nil, err
	}
	durations, err := readDurations(path, counts)
	if err != nil {
		return nil, err
	}
	var functions []Function
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		duration, ok := durations[name]
		if !ok {
			return nil, fmt.Errorf("%s, line %d: function %q has no row in %s; add one there or remove this one", t.path, counts[name].line, name, path)
		}
		functions = append(functions, Function{Name: name, Calls: counts[name].scatter(name, duration)})
	}
	return functions, nil
}

// callCounts is how often one function was called.
type callCounts struct {
	line     int
	total    int
	byMinute map[int]int
}

// countCalls returns the counts of each function that was called. A function with several triggers has a row for each, and those add up.
func countCalls(t *table) (map[string]*callCounts, error) {
	minutes, err := minutesOf(t)
	if err != nil {
		return nil, err
	}
	counts, total := map[string]*callCounts{}, 0
	err = t.each(func(r row) error {
		name, err := r.function()
		if err != nil {
			return err
		}
		for i, column := range t.values {
			n, err := r.count(column)
			if err != nil {
				return err
			}
			if n == 0 {
				continue
			}
			if total += n; total > maxCalls {
				return tooManyCalls(t.path)
			}
			if counts[name] == nil {
				counts[name] = &callCounts{line: r.line, byMinute: map[int]int{}}
			}
			counts[name].total += n
			counts[name].byMinute[minutes[i]] += n
		}
		return nil
	})
	return counts, err
}

// minutesOf returns the minute of each value column, counted from the earliest.
func minutesOf(t *table) ([]int, error) {
	minutes := make([]int, len(t.values))
	for i, column := range t.values {
		var err error
		minutes[i], err = strconv.Atoi(columnKey(t.csv.Header.Headings[column]))
		if err != nil || minutes[i] > int(maxSpan/time.Minute) {
			return nil, fmt.Errorf("%s, line %d: minute %q is over a year; number the minutes from 1", t.path, t.csv.Header.Line, t.csv.Header.Headings[column])
		}
	}
	// A mistyped heading would pass for an extra column, and its calls would be lost unnoticed.
	known := []string{"hashowner", "hashapp", "hashfunction", "trigger"}
	for i, column := range t.values {
		before, missing := column-1, minutes[i]-1
		if before < 0 || missing < 1 || slices.Contains(minutes, missing) {
			continue
		}
		if key := columnKey(t.csv.Header.Headings[before]); !csvfile.IsDigits(key) && !slices.Contains(known, key) {
			return nil, fmt.Errorf("%s, line %d: %q stands where minute %d should; rename or remove that column", t.path, t.csv.Header.Line, t.csv.Header.Headings[before], missing)
		}
	}
	first := slices.Min(minutes)
	for i := range minutes {
		minutes[i] -= first
	}
	return minutes, nil
}

// scatter places each minute's calls uniformly at random within it. Each function and minute has
// its own seed, so that nothing else in the file can move them.
func (a *callCounts) scatter(name string, duration time.Duration) []Call {
	seed := fnv.New64a()
	seed.Write([]byte(name))
	calls := make([]Call, 0, a.total)
	for minute, n := range a.byMinute {
		random := rand.New(rand.NewPCG(seed.Sum64(), uint64(minute)))
		for range n {
			offset := time.Duration(random.Int64N(int64(time.Minute))).Truncate(time.Microsecond)
			calls = append(calls, Call{Arrival: time.Duration(minute)*time.Minute + offset, Duration: duration})
		}
	}
	return calls
}

// readDurations returns the average durations of the functions that were called. It passes over
// the others, so that a cut of the invocations can use the whole day's durations, flaws and all.
func readDurations(path string, called map[string]*callCounts) (map[string]time.Duration, error) {
	t, err := openTable(path)
	if err != nil {
		return nil, err
	}
	defer t.file.Close()
	if err := t.learnStyles(); err != nil {
		return nil, err
	}
	durations, column := map[string]time.Duration{}, t.columns["average"]
	err = t.each(func(r row) error {
		name, err := r.function()
		if err != nil || called[name] == nil {
			return err
		}
		average, err := r.duration(column, time.Millisecond)
		if err != nil {
			return err
		}
		average = max(average, minDuration)
		if earlier, ok := durations[name]; ok && earlier != average {
			return r.fault(column, fmt.Errorf("contradicts an earlier row for function %q; remove one of them", name))
		}
		durations[name] = average
		return nil
	})
	return durations, err
}

// invocationsIn finds the one Azure Functions 2019 invocations file in dir.
func invocationsIn(dir string) (string, error) {
	paths, err := filesOf(counts2019, dir)
	switch {
	case err != nil:
		return "", err
	case len(paths) == 0:
		return "", fmt.Errorf("%s: the folder has no Azure Functions 2019 invocations file (columns HashApp, HashFunction, 1, 2, ...); for any other format, give the CSV file itself", dir)
	case len(paths) > 1:
		return "", fmt.Errorf("%s: the folder has several invocations files; give one of %s", dir, strings.Join(paths, ", "))
	}
	return paths[0], nil
}

// durationsBeside finds the durations that go with an invocations file.
func durationsBeside(invocations string) (string, error) {
	paths, err := filesOf(durations2019, filepath.Dir(invocations))
	if err != nil {
		return "", err
	}
	if len(paths) == 0 {
		return "", fmt.Errorf("%s: no durations file (columns HashApp, HashFunction, Average) is beside it; put one in the same folder", invocations)
	}
	if len(paths) > 1 {
		paths = slices.DeleteFunc(paths, func(path string) bool { return day(path) != day(invocations) })
	}
	if len(paths) != 1 {
		return "", fmt.Errorf("%s: several durations files are beside it; leave only the one for its day", invocations)
	}
	return paths[0], nil
}

// day returns the ".d01" of Microsoft's "function_durations_percentiles.anon.d01.csv". Nothing
// inside the files says which day they cover.
func day(path string) string {
	return filepath.Ext(strings.TrimSuffix(path, filepath.Ext(path)))
}

// filesOf lists the files in dir that have format f.
func filesOf(f *format, dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		found, err := formatOf(path)
		if err != nil {
			return nil, err
		}
		if found == f {
			paths = append(paths, path)
		}
	}
	return paths, nil
}
