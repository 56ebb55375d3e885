package trace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// readFolder reads the one day of Azure Functions 2019 in dir.
func readFolder(dir string) ([]Function, error) {
	paths, err := filesOf(counts2019, dir)
	switch {
	case err != nil:
		return nil, err
	case len(paths) == 0:
		return nil, fmt.Errorf("%s: the folder has no Azure Functions 2019 invocations file (columns HashApp, HashFunction, 1, 2, ...); for any other format, give the CSV file itself", dir)
	case len(paths) > 1:
		return nil, fmt.Errorf("%s: the folder has several invocations files; give one of %s", dir, strings.Join(paths, ", "))
	}
	t, err := openTable(paths[0])
	if err != nil {
		return nil, err
	}
	defer t.file.Close()
	return readCounts(t)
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
