package plot

import (
	"image"
	"math"
	"slices"

	"github.com/go-analyze/charts"

	"github.com/hotpin/hotpin/internal/simulate"
)

// A panel is the area between two axes. Its heading and the axes' labels lie outside it.
type panel struct {
	canvas
	area image.Rectangle
	x, y axis
}

func (p panel) locate(x, y float64) image.Point {
	return image.Pt(p.area.Min.X+p.x.offset(x, p.area.Dx()), p.area.Max.Y-p.y.offset(y, p.area.Dy()))
}

// frame draws the heading, the grid and the axes.
func (p panel) frame(heading string) {
	left, top, right, bottom := p.area.Min.X, p.area.Min.Y, p.area.Max.X, p.area.Max.Y
	p.Text(heading, left, top-14, 0, headingFont)
	for _, t := range p.x.ticks() {
		x := p.locate(t.value, 0).X
		p.rule(x, top, x, bottom, gridColour)
		p.Text(t.label, x-p.widthOf(t.label, labelFont)/2, bottom+20, 0, labelFont)
	}
	for _, t := range p.y.ticks() {
		y := p.locate(0, t.value).Y
		p.rule(left, y, right, y, gridColour)
		p.Text(t.label, left-10-p.widthOf(t.label, labelFont), y+5, 0, labelFont)
	}
	p.rule(left, top, left, bottom, ink)
	p.rule(left, bottom, right, bottom, ink)
	p.Text(p.x.title, (left+right-p.widthOf(p.x.title, labelFont))/2, bottom+40, 0, labelFont)
	p.Text(p.y.title, 26, (top+bottom+p.widthOf(p.y.title, labelFont))/2, 3*math.Pi/2, labelFont)
}

// trace returns where one of a timeline's values lies at each time. A lone sample is the mean of
// the whole run, so it spans the panel.
func (p panel) trace(timeline []simulate.Sample, value func(simulate.Sample) float64) []charts.Point {
	points := make([]charts.Point, len(timeline))
	for i, s := range timeline {
		points[i] = charts.Point(p.locate(s.At.Seconds(), value(s)))
	}
	if len(points) == 1 {
		return []charts.Point{{X: p.area.Min.X, Y: points[0].Y}, {X: p.area.Max.X, Y: points[0].Y}}
	}
	return points
}

// lines draws a value over time for each policy, the first on top.
func (p panel) lines(policies []simulate.Result, value func(simulate.Sample) float64) {
	for i, policy := range slices.Backward(policies) {
		p.LineStroke(p.trace(policy.Timeline, value), colourOf(i), 1.6)
	}
}

// shade fills the area under a value over time.
func (p panel) shade(timeline []simulate.Sample, value func(simulate.Sample) float64, colour charts.Color) {
	points := p.trace(timeline, value)
	if len(points) == 0 {
		return
	}
	first, last, floor := points[0], points[len(points)-1], p.area.Max.Y
	p.FillArea(append(points, charts.Point{X: last.X, Y: floor}, charts.Point{X: first.X, Y: floor}, first), colour)
}

// labelled draws a named dot for each policy.
func (p panel) labelled(policies []simulate.Result, position func(simulate.Result) (x, y float64)) {
	const radius = 6
	dots := make([]image.Point, len(policies))
	var taken []image.Rectangle
	for i, policy := range slices.Backward(policies) {
		dots[i] = p.locate(position(policy))
		p.dot(dots[i], radius, colourOf(i))
		taken = append(taken, image.Rectangle{Min: dots[i], Max: dots[i]}.Inset(-radius))
	}
	for i, policy := range policies {
		font := labelFont
		font.FontColor = colourOf(i)
		name := p.fit(policy.Name, font, maxNameWidth)
		box := placeLabel(dots[i], p.widthOf(name, font), p.area, taken)
		taken = append(taken, box)
		p.Text(name, box.Min.X, box.Max.Y-4, 0, font)
	}
}

// placeLabel returns the nearest place beside dot that is within area and not taken, or the
// nearest of all if there is no room.
func placeLabel(dot image.Point, width int, area image.Rectangle, taken []image.Rectangle) image.Rectangle {
	const gap = 10
	box := image.Rect(gap, -lineHeight/2, gap+width, lineHeight/2).Add(dot)
	if box.Max.X > area.Max.X {
		box = box.Sub(image.Pt(width+2*gap, 0))
	}
	for distance := range area.Dy() {
		for _, dy := range []int{-distance, distance} {
			if moved := box.Add(image.Pt(0, dy)); moved.In(area) && !slices.ContainsFunc(taken, moved.Overlaps) {
				return moved
			}
		}
	}
	return box
}
