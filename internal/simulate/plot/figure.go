package plot

import (
	"image"
	"time"

	"github.com/go-analyze/charts"

	"github.com/hotpin/hotpin/internal/simulate"
)

// The layout, in pixels.
const (
	width, height           = 1200, 1120
	marginLeft, marginRight = 130, 40
	legendTop, panelsTop    = 66, 130
	panelHeight, panelGap   = 240, 100
)

// draw lays out the whole picture.
func draw(format, title string, policies []simulate.Result) canvas {
	c := canvas{charts.NewPainter(charts.PainterOptions{OutputFormat: format, Width: width, Height: height})}
	c.FilledRect(0, 0, width, height, charts.ColorWhite, charts.ColorWhite, 0)
	c.Text(c.fit(title, titleFont, width-marginLeft-marginRight), marginLeft, 36, 0, titleFont)
	drawLegend(c, policies)

	limits := extentOf(policies)
	elapsed := durationAxis("time", limits.at)
	// A timeline fills its panel, rather than running on to a round number.
	if limits.at > 0 {
		elapsed.end = limits.at.Seconds() / elapsed.unit
	}

	replicas := panel{c, slot(0), elapsed, newAxis("replicas", limits.replicas, 1)}
	replicas.frame("Replicas and demand")
	if len(policies) > 0 {
		replicas.shade(policies[0].Timeline, func(s simulate.Sample) float64 { return s.Demand }, demandColour)
	}
	replicas.lines(policies, func(s simulate.Sample) float64 { return s.Replicas })

	waits := panel{c, slot(1), elapsed, durationAxis("mean wait", limits.wait)}
	waits.frame("Waits")
	waits.lines(policies, func(s simulate.Sample) float64 { return s.Wait.Seconds() })

	tradeoff := panel{c, slot(2), newAxis("late calls (%)", limits.lateShare, 0.01), newAxis("cost (replica-seconds)", limits.cost, 1)}
	tradeoff.frame("Cost against lateness (lower left is better)")
	tradeoff.labelled(policies, func(p simulate.Result) (x, y float64) { return p.LateShare, p.ReplicaSeconds })
	return c
}

// slot returns the area of the nth panel from the top.
func slot(n int) image.Rectangle {
	top := panelsTop + n*(panelHeight+panelGap)
	return image.Rect(marginLeft, top, width-marginRight, top+panelHeight)
}

func drawLegend(c canvas, policies []simulate.Result) {
	const swatch, gap = 18, 24
	x, y := marginLeft, legendTop
	entry := func(name string, colour charts.Color) {
		name = c.fit(name, labelFont, maxNameWidth)
		length := swatch + c.widthOf(name, labelFont)
		if x+length > width-marginRight {
			x, y = marginLeft, y+lineHeight
		}
		c.dot(image.Pt(x+6, y-5), 5, colour)
		c.Text(name, x+swatch, y, 0, labelFont)
		x += length + gap
	}
	for i, policy := range policies {
		entry(policy.Name, colourOf(i))
	}
	entry("demand (calls running if none waited)", demandColour)
}

// An extent is the largest value that each axis must reach.
type extent struct {
	at, wait                  time.Duration
	replicas, cost, lateShare float64
}

func extentOf(policies []simulate.Result) extent {
	var e extent
	for _, p := range policies {
		e.cost, e.lateShare = max(e.cost, p.ReplicaSeconds), max(e.lateShare, p.LateShare)
		for _, s := range p.Timeline {
			e.at, e.wait, e.replicas = max(e.at, s.At), max(e.wait, s.Wait), max(e.replicas, s.Replicas, s.Demand)
		}
	}
	return e
}
