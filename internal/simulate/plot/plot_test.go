package plot

import (
	"encoding/xml"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/simulate"
)

// waves returns policies that follow a rising and falling demand, each with more to spare.
func waves(policies, samples int) []simulate.Result {
	all := make([]simulate.Result, policies)
	for i := range all {
		n := float64(i + 1)
		all[i] = simulate.Result{Name: fmt.Sprint("policy ", n), ReplicaSeconds: 1.3e6 * n, LateShare: 0.09 / n}
		for j := range samples {
			demand := 10 + 8*math.Sin(float64(j)/20)
			all[i].Timeline = append(all[i].Timeline, simulate.Sample{
				At: time.Duration(j) * time.Minute, Demand: demand, Replicas: demand + 5*n,
				Wait: time.Duration(demand / n * float64(time.Millisecond)),
			})
		}
	}
	return all
}

func zeros() []simulate.Result {
	timeline := []simulate.Sample{{}, {At: time.Second}}
	return []simulate.Result{{Name: "one", Timeline: timeline}, {Name: "two", Timeline: timeline}}
}

func svgTexts(t *testing.T, title string, policies []simulate.Result) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "plot.svg")
	require.NoError(t, Write(path, title, policies))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(data, &svg))
	return svg.Texts
}

func TestAxesHaveUnitsAndRoundTicks(t *testing.T) {
	for name, test := range map[string]struct {
		policies []simulate.Result
		want     []string
	}{
		"five policies": {waves(5, 400), []string{"time (hours)", "mean wait (ms)", "late calls (%)", "cost (replica-seconds)", "8,000,000"}},
		"one sample":    {waves(1, 1), []string{"time (seconds)", "policy 1", "15"}},
		"all zeros":     {zeros(), []string{"mean wait (seconds)", "0.6", "1"}},
		"no samples":    {waves(1, 0), []string{"replicas"}},
		"no policies":   {nil, []string{"replicas"}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Subset(t, svgTexts(t, "title", test.policies), test.want)
		})
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const title, name = `</text><b>R&D "é"`, "a<b &amp;"
	assert.Subset(t, svgTexts(t, title+"\x00", []simulate.Result{{Name: name}}), []string{title, name})
}

func TestPNGShowsEachPolicysDotInItsColour(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plot.PNG")
	require.NoError(t, Write(path, "title", []simulate.Result{{ReplicaSeconds: 10}, {LateShare: 0.5}}))
	f, err := os.Open(path)
	require.NoError(t, err)
	defer f.Close()
	picture, err := png.Decode(f)
	require.NoError(t, err)
	for i, corner := range []image.Point{slot(2).Min, slot(2).Max} {
		assert.Equal(t, color.RGBAModel.Convert(colourOf(i)), color.RGBAModel.Convert(picture.At(corner.X, corner.Y)))
	}
}

func TestLabelsOfOneSpotStayApartAndInside(t *testing.T) {
	area := slot(0)
	for _, dot := range []image.Point{area.Min, area.Max} {
		var taken []image.Rectangle
		for range 5 {
			box := placeLabel(dot, 80, area, taken)
			assert.True(t, box.In(area), "%v is outside", box)
			assert.False(t, slices.ContainsFunc(taken, box.Overlaps), "%v covers another", box)
			taken = append(taken, box)
		}
	}
}

func TestCheck(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, Check(filepath.Join(dir, "plot.svg")))
	require.ErrorContains(t, Check(filepath.Join(dir, "absent", "plot.svg")), "there is no folder")

	pdf := filepath.Join(dir, "plot.pdf")
	require.ErrorContains(t, Check(pdf), ".svg or .png")
	require.ErrorContains(t, Write(pdf, "title", nil), ".svg or .png")
	assert.NoFileExists(t, pdf)
}
