// Package inputs turns a JSON Lines or CSV file into the arguments of a map's calls. It checks the
// whole file first, so that a typo near its end does not come to light an hour in.
package inputs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/hotpin/hotpin/internal/csvfile"
	"github.com/hotpin/hotpin/internal/textfile"
)

// A Line is one call's argument, and where in the file it begins.
type Line struct {
	Number int
	Value  json.RawMessage
}

// Options settle what a file leaves open. They are the flags of `hotpin map`, which errors name.
type Options struct {
	CSV        bool     // whatever the file's name
	HeaderLine int      // or 0, to find it
	Text       []string // columns that are never numbers
}

const splitArray = "to call the function on each item, pipe `jq -c '.[]' FILE` into `hotpin map NAME -`"

// Read returns the arguments in a file of that name. The note, if any, tells its user how it was understood.
func Read(r io.Reader, name string, options Options) (lines []Line, note string, err error) {
	text, err := io.ReadAll(textfile.Decode(r))
	if err != nil {
		return nil, "", err
	}
	if !utf8.Valid(text) {
		return nil, "", fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", firstInvalidLine(text))
	}
	extension := strings.ToLower(filepath.Ext(name))
	switch {
	case options.CSV || extension == ".csv" || extension == ".tsv":
		if first, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n")); opensJSON(first) && (json.Valid(first) || json.Valid(text)) {
			return nil, "", errors.New("it has JSON, not CSV; name it .jsonl, and leave out --csv")
		}
		return readRows(text, options)
	case options.HeaderLine != 0 || len(options.Text) > 0:
		return nil, "", errors.New("--header-line and --text are for CSV; if that is what it is, pass --csv too")
	}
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
