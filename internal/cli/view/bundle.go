package view

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/internal/code/bundle"
	"github.com/hotpin/hotpin/internal/code/project"
	"github.com/hotpin/hotpin/internal/code/upload"
)

const (
	// maxPathsInSummary is how many paths of one kind a summary names.
	maxPathsInSummary = 5
	// notableSize is the size from which a summary names a file, so that one that goes by mistake is seen before it is sent.
	notableSize = 100 << 20
	barWidth    = 30
)

// SummarizeBundle says how much a bundle holds, what it leaves out, and what it takes from outside its folder.
func SummarizeBundle(b *project.Bundle) string {
	lines := []string{"Sending " + bundleSize(b.Listing)}
	// Hidden files come last, since nobody is surprised by those.
	left := slices.SortedStableFunc(slices.Values(b.Listing.LeftOut), func(a, b bundle.LeftOut) int {
		return strings.Count(path.Base(a.Path)[:1], ".") - strings.Count(path.Base(b.Path)[:1], ".")
	})
	large := slices.DeleteFunc(b.Listing.BySize(), func(f bundle.File) bool { return f.Size < notableSize })
	lines = appendSome(lines, "large files", large, func(f bundle.File) string { return fmt.Sprintf("%s (%s)", f.Path, humanize.IBytes(uint64(f.Size))) })
	lines = appendSome(lines, "left out", left, func(l bundle.LeftOut) string { return l.Path })
	lines = appendSome(lines, "with local code from", b.Source.Extras, func(e bundle.Extra) string { return e.Origin })
	lines = appendSome(lines, "with links that lead outside the folder", b.Listing.Links, func(l bundle.Link) string { return l.Path + " -> " + l.Target })
	return strings.Join(lines, "\n")
}

func appendSome[T any](lines []string, title string, items []T, name func(T) string) []string {
	if len(items) == 0 {
		return lines
	}
	var names []string
	for _, item := range items[:min(maxPathsInSummary, len(items))] {
		names = append(names, name(item))
	}
	line := "  " + title + ": " + strings.Join(names, ", ")
	if more := len(items) - len(names); more > 0 {
		line += fmt.Sprintf(" and %d more, which --dry-run lists", more)
	}
	return append(lines, line)
}

func bundleSize(l *bundle.Listing) string {
	return fmt.Sprintf("%s (%s) from %s", english.Plural(len(l.Files), "file", ""), humanize.IBytes(uint64(l.Size())), l.Root)
}

// UploadBar draws how far an upload is.
func UploadBar(stage upload.Stage, done, total int64) string {
	if total == 0 {
		return "looking for changed files"
	}
	filled := int(barWidth * done / total)
	return fmt.Sprintf("%s [%s%s] %3d%%  %s of %s", stage, strings.Repeat("#", filled), strings.Repeat("-", barWidth-filled),
		100*done/total, humanize.IBytes(uint64(done)), humanize.IBytes(uint64(total)))
}

// ListBundle writes a line for every path that [SummarizeBundle] counts.
func ListBundle(out io.Writer, b *project.Bundle) {
	var names []string
	for _, f := range b.Functions {
		names = append(names, f.Definition.Name)
	}
	fmt.Fprintf(out, "The bundle of %s has %s\n", english.WordSeries(names, "and"), bundleSize(b.Listing))
	for _, file := range b.Listing.Files {
		fmt.Fprintf(out, "  sent      %s (%s)\n", file.Path, humanize.IBytes(uint64(file.Size)))
	}
	for _, extra := range b.Source.Extras {
		fmt.Fprintf(out, "  added     %s, from %s\n", extra.Path, extra.Origin)
	}
	for _, link := range b.Listing.Links {
		fmt.Fprintf(out, "  link      %s -> %s\n", link.Path, link.Target)
	}
	for _, left := range b.Listing.LeftOut {
		fmt.Fprintf(out, "  left out  %s, by %s\n", left.Path, left.Rule)
	}
}
