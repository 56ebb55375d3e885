package inputs

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/csvfile"
)

// findHeader picks the header of a table whose columns could be named anything. The separator is
// the one under which most lines are as wide as the header.
func findHeader(lines []string, givenLine int) (csvfile.Header, error) {
	if givenLine < 0 || givenLine > len(lines) {
		return csvfile.Header{}, fmt.Errorf("--header-line %d is not among its first %d lines", givenLine, len(lines))
	}
	first := slices.IndexFunc(lines, func(line string) bool { return !isBlank(line) })
	if first < 0 {
		return csvfile.Header{}, errors.New("it is empty; a CSV file needs a line of column names")
	}
	header := csvfile.Header{Line: first + 1, Separator: ','} // If no separator fits, there is one column.
	if givenLine > 0 {
		header.Line = givenLine
	}
	var best int
	var rival rune
	for _, separator := range csvfile.Separators {
		switch line, fitting := fit(lines, separator, givenLine); {
		case fitting > best:
			header.Line, header.Separator, best, rival = line, separator, fitting, 0
		case fitting == best && best > 0:
			rival = separator
		}
	}
	if rival != 0 {
		return header, fmt.Errorf("line %d: cells could be separated by %q or by %q; put quotes around the names that contain one", header.Line, header.Separator, rival)
	}
	header.Headings = csvfile.Split(lines[header.Line-1], header.Separator)
	header.Headings = header.Headings[:csvfile.Width(header.Headings)]
	if givenLine == 0 {
		if doubt := doubtAbout(header, lines); doubt != "" {
			return header, fmt.Errorf("line %d may not be the header, since %s; give the line of the column names with --header-line", header.Line, doubt)
		}
	}
	return header, checkHeadings(header)
}

// fit returns the header's line under a separator, and how many lines from there on are as wide.
func fit(lines []string, separator rune, line int) (_, fitting int) {
	rows := make([][]string, len(lines))
	for i := range lines {
		rows[i] = csvfile.Split(lines[i], separator)
	}
	if line == 0 {
		line = belowTitle(rows, lines)
	}
	if line == 0 || len(rows[line-1]) < 2 {
		return 0, 0
	}
	for _, cells := range rows[line-1:] {
		if len(cells) == len(rows[line-1]) {
			fitting++
		}
	}
	return line, fitting
}

// belowTitle returns the first line that has several cells and is not a title, or 0. A title with
// a separator in it is known by the blank row, and then the wider one, below it.
func belowTitle(rows [][]string, lines []string) (line int) {
	width := 1
	for i, cells := range rows {
		if csvfile.Width(cells) < 2 {
			continue
		}
		if line > 0 && (csvfile.Width(cells) <= width || !slices.ContainsFunc(lines[line:i], isBlank)) {
			break
		}
		line, width = i+1, csvfile.Width(cells)
	}
	return line
}

// doubtAbout says why a header that was found could be a title or data. Then a row would be lost or made up unnoticed.
func doubtAbout(header csvfile.Header, lines []string) string {
	at, separator := header.Line-1, string(header.Separator)
	if i := slices.IndexFunc(header.Headings, numeral.MatchString); i >= 0 {
		return fmt.Sprintf("%q is a number (in a file of one column, a decimal comma needs quotes or a point)", header.Headings[i])
	}
	isLast := isBlank(strings.Join(lines[at+1:], ""))
	if len(header.Headings) == 1 && !isLast && isBlank(lines[at+1]) {
		return "it has one name and a blank row below, like a title"
	}
	if below := slices.IndexFunc(lines[at+1:], func(line string) bool { return !isBlank(line) }); below >= 0 {
		rest := lines[at+1+below:]
		next := csvfile.Split(rest[0], header.Separator)
		switch {
		case slices.ContainsFunc(next, numeral.MatchString):
		case below > 0 && !isSpacedOut(rest):
			return "it has a blank row below, like a title, and then one that could be a header"
		case headsNumbers(next, rest[1:], header.Separator):
			return "the next row has a word above a column of numbers, like a header"
		}
	}
	if at == 0 || isBlank(lines[at-1]) || strings.HasPrefix(lines[at-1], "sep=") { // The last is a hint for Excel.
		return ""
	}
	switch isPadded := strings.HasSuffix(strings.TrimRight(lines[at-1], "\r\n"), separator); {
	case isPadded && len(header.Headings) == 2:
		return "the line above could be a header whose second column has no name"
	case !isPadded && (isLast || strings.Contains(lines[at], separator+" ") || !strings.Contains(strings.TrimSpace(lines[0]), " ")): // A title has several words.
		return fmt.Sprintf("the file could be one column, whose cells need quotes around their %q", header.Separator)
	}
	return ""
}

// headsNumbers reports whether one of a row's cells has only numbers in the lines below it.
func headsNumbers(row, below []string, separator rune) bool {
	numbers, others := make([]int, len(row)), make([]int, len(row))
	for _, line := range below {
		for i, cell := range csvfile.Split(line, separator) {
			if i < len(row) && numeral.MatchString(cell) {
				numbers[i]++
			} else if i < len(row) && cell != "" {
				others[i]++
			}
		}
	}
	for i, cell := range row {
		if cell != "" && numbers[i] > 0 && others[i] == 0 {
			return true
		}
	}
	return false
}

// isSpacedOut reports whether a blank row follows the first here too, as when every line ending was doubled.
func isSpacedOut(lines []string) bool {
	return len(lines) > 2 && isBlank(lines[1]) && !isBlank(lines[2])
}

func checkHeadings(header csvfile.Header) error {
	if len(header.Headings) == 0 {
		return fmt.Errorf("line %d is no header, being blank or having a stray quote; correct it, or give the header's line with --header-line", header.Line)
	}
	for i, heading := range header.Headings {
		switch {
		case heading == "":
			return fmt.Errorf("line %d: column %d has no name; name it or remove it", header.Line, i+1)
		case slices.Contains(header.Headings[:i], heading):
			return fmt.Errorf("line %d: two columns are named %q; remove or rename one", header.Line, heading)
		}
	}
	return nil
}

func isBlank(line string) bool { return strings.Trim(line, csvfile.Separators+" \"\r\n") == "" }
