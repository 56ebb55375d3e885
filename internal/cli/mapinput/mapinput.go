// Package mapinput turns a JSON Lines or CSV file into the arguments of a map's calls. It checks the
// whole file first, so that a typo near its end is found before any call is made.
package mapinput

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/hotpin/hotpin/internal/base/csvfile"
	"github.com/hotpin/hotpin/internal/base/textfile"
)

// A Line is one call's argument, and where in the file it begins.
type Line struct {
	Number int
	Value  json.RawMessage
}

// Options say how to read a file that could be read in several ways. They are the flags of `hotpin map`, which errors name.
type Options struct {
	CSV        bool     // CSV is true to read the file as CSV, whatever its name.
	HeaderLine int      // HeaderLine is the line of the header, or 0 to find it.
	NoHeader   bool     // NoHeader is true if the first line is data.
	Decimal    string   // Decimal is the decimal mark, or "" to learn it from the file.
	Text       []string // Text names the columns that are never numbers.
}

func (o Options) check(isTable bool) error {
	switch {
	case !isTable && (o.HeaderLine != 0 || o.NoHeader || o.Decimal != "" || len(o.Text) > 0):
		return errors.New("--header-line, --no-header, --decimal and --text are for CSV; if that is what it is, pass --csv too")
	case o.NoHeader && o.HeaderLine != 0:
		return errors.New("--no-header contradicts --header-line; pass only one")
	case o.Decimal != "" && o.Decimal != "." && o.Decimal != ",":
		return fmt.Errorf("--decimal is %q; give a point or a comma", o.Decimal)
	}
	return nil
}

const splitArray = "to call the function on each item, pipe `jq -c '.[]' FILE` into `hotpin map NAME -`"

// Read returns the arguments in a file of that name. The note, if any, tells the user how the file was understood.
func Read(r io.Reader, name string, options Options) (lines []Line, note string, err error) {
	extension := strings.ToLower(filepath.Ext(name))
	isTable := options.CSV || extension == ".csv" || extension == ".tsv"
	if err := options.check(isTable); err != nil {
		return nil, "", err
	}
	data, err := io.ReadAll(r)
	if err != nil {
		return nil, "", err
	}
	decoded, isWindows1252 := textfile.Decode(bytes.NewReader(data))
	text, err := io.ReadAll(decoded)
	switch {
	case err != nil:
		return nil, "", err
	case bytes.ContainsRune(text[:min(len(text), 16)], 0):
		return nil, "", errors.New("it starts with binary data, as a workbook or an archive does; unpack it, or save the sheet as CSV in UTF-8")
	case isWindows1252 && !isTable, !utf8.Valid(text): // JSON is always Unicode, and a byte-order mark can be wrong.
		return nil, "", fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", firstInvalidLine(data))
	case !isTable:
		return readJSON(text, extension)
	}
	if first, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n")); opensJSON(first) && (json.Valid(first) || json.Valid(text)) {
		return nil, "", errors.New("it has JSON, not CSV; name it .jsonl, and leave out --csv")
	}
	if lines, note, err = readRows(text, extension == ".tsv", options); err == nil && isWindows1252 {
		note += " The file is not UTF-8, so it is read as Windows-1252."
	}
	return lines, note, err
}

// readJSON reads JSON Lines, and tells a user who meant each item of one array to be a call what to do.
func readJSON(text []byte, extension string) (lines []Line, note string, err error) {
	lines, err = readJSONLines(text)
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("[")) || !json.Valid(text) {
		return lines, "", err
	}
	if err != nil || extension == ".json" {
		return nil, "", errors.New("it is one JSON array, not JSON Lines; " + splitArray)
	}
	return lines, "The input is one array, so it is one call; " + splitArray + ".", nil
}

func readJSONLines(text []byte) (lines []Line, err error) {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		var value json.RawMessage
		if err := json.Unmarshal(line, &value); err != nil {
			remedy := `put one whole value on each line, and strings in "double quotes"`
			if len(lines) == 0 && !opensJSON(line) && bytes.ContainsAny(text, csvfile.Separators) {
				remedy = "if the file is CSV, pass --csv; otherwise " + remedy
			} else if bytes.Contains(line, []byte("NaN")) || bytes.Contains(line, []byte("Infinity")) {
				remedy = "write null in place of NaN or Infinity, which JSON lacks; " + remedy
			}
			return nil, fmt.Errorf("line %d is not JSON (%w); %s", number, err, remedy)
		}
		lines = append(lines, Line{number, value})
	}
	return lines, nil
}

func opensJSON(line []byte) bool { return len(line) > 0 && (line[0] == '{' || line[0] == '[') }

func firstInvalidLine(text []byte) (number int) {
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) {
			break
		}
	}
	return number
}
