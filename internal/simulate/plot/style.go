package plot

import (
	"image"
	"strings"

	"github.com/go-analyze/charts"
)

var (
	ink          = charts.ColorRGB(40, 40, 40)
	gridColour   = charts.ColorRGB(232, 232, 232)
	demandColour = charts.ColorRGB(200, 200, 200)

	titleFont   = charts.FontStyle{FontSize: 17, FontColor: ink}
	headingFont = charts.FontStyle{FontSize: 13, FontColor: ink}
	labelFont   = charts.FontStyle{FontSize: 10.5, FontColor: ink}

	// Okabe and Ito's colours, which colour-blind readers can tell apart, without the faint yellow.
	palette = [...]charts.Color{
		charts.ColorRGB(0, 114, 178), charts.ColorRGB(213, 94, 0), charts.ColorRGB(0, 158, 115),
		charts.ColorRGB(204, 121, 167), charts.ColorRGB(230, 159, 0), charts.ColorRGB(86, 180, 233),
		charts.ColorRGB(0, 0, 0),
	}
)

// Sizes, in pixels.
const (
	lineHeight   = 18
	maxNameWidth = 260
)

func colourOf(policy int) charts.Color { return palette[policy%len(palette)] }

// A canvas is a painter that can also fit text.
type canvas struct{ *charts.Painter }

func (c canvas) widthOf(text string, font charts.FontStyle) int {
	return c.MeasureText(text, 0, font).Width()
}

// fit puts a user's text on one line, and cuts it short if it is wider than width.
func (c canvas) fit(text string, font charts.FontStyle, width int) string {
	text = strings.Join(strings.Fields(text), " ")
	kept := []rune(text)
	kept = kept[:min(len(kept), width)] // no letter is narrower than a pixel
	for len(kept) > 0 && c.widthOf(text, font) > width {
		kept = kept[:len(kept)-1]
		text = string(kept) + "…"
	}
	return text
}

func (c canvas) dot(at image.Point, radius float64, colour charts.Color) {
	c.Circle(radius, at.X, at.Y, colour, colour, 1)
}

func (c canvas) rule(x1, y1, x2, y2 int, colour charts.Color) {
	c.LineStroke([]charts.Point{{X: x1, Y: y1}, {X: x2, Y: y2}}, colour, 1)
}
