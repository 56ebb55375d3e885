package yamlfile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/hotpin/hotpin/internal/base/spelling"
)

var (
	// prose is a line that is no setting: it starts as a sentence might, and has no colon or equals sign.
	prose     = regexp.MustCompile(`^[\pL\pN(][^:=]*$`)
	firstWord = regexp.MustCompile(`^[\pL\pN_-]+`)
)

// dropTitle makes comments of the prose above a file's settings, so that every line keeps its number.
func (f *File) dropTitle(text []byte, keys []string) ([]byte, error) {
	lines := strings.Split(string(text), "\n")
	for i, line := range lines {
		switch line = strings.TrimSpace(line); {
		case line == "", strings.HasPrefix(line, "#"):
		case !prose.MatchString(line):
			return []byte(strings.Join(lines, "\n")), nil
		default:
			word := firstWord.FindString(line)
			// A capital marks a title, unless the word is just a key: "Home lab" is no slip for "name: lab".
			if key := spelling.Closest(asKey(word), keys); key != "" && (key == asKey(word) || word == strings.ToLower(word)) {
				return nil, fmt.Errorf("line %d: %q could be a title, or %s without its colon; begin a title with #, and write a setting as `key: value`", i+1, line, key)
			}
			f.Notes = append(f.Notes, fmt.Sprintf("%s:%d: %q is taken as a title; begin it with # to say so", f.Path, i+1, line))
			lines[i] = "#" + lines[i]
		}
	}
	return text, nil // With no settings beneath it, prose is not a title.
}
