// Package plot draws how autoscaling policies fared on one trace.
//
// Every process of a cluster links it, so it draws with go-analyze/charts, which adds less than a
// third of the memory that gonum/plot does to a program that never plots.
package plot

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-analyze/charts"

	"github.com/hotpin/hotpin/internal/simulate"
)

// Check refuses a path that [Write] would refuse, so that the error comes before a long run.
func Check(path string) error {
	if _, err := formatOf(path); err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("plot %q: that is a folder; name a file", path)
	}
	dir := filepath.Dir(path)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("plot %q: there is no folder %q; create it or choose another", path, dir)
	}
	return nil
}

// Write saves a picture of the policies' replicas and waits over time, and of their cost against
// their lateness. The extension of path chooses SVG or PNG. The results must all be from the same trace.
func Write(path, title string, policies []simulate.Result) error {
	format, err := formatOf(path)
	if err != nil {
		return err
	}
	picture, err := draw(format, title, policies).Bytes()
	if err != nil {
		return fmt.Errorf("plot %q: %w", path, err)
	}
	return os.WriteFile(path, picture, 0o666)
}

func formatOf(path string) (string, error) {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".svg":
		return charts.ChartOutputSVG, nil
	case ".png":
		return charts.ChartOutputPNG, nil
	}
	return "", fmt.Errorf("plot %q: unknown picture format; end the name in .svg or .png", path)
}
