package yamlfile

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hotpin/hotpin/internal/base/spelling"
)

// commentOutTitle turns the prose above a file's settings into comments, so that every line keeps its number.
func commentOutTitle(path string, text []byte, keys []string, note func(string)) ([]byte, error) {
	lines := strings.Split(string(text), "\n")
	for i, line := range lines {
		switch line = strings.TrimSpace(line); {
		case line == "", strings.HasPrefix(line, "#"):
		case !isProse(line):
			return []byte(strings.Join(lines, "\n")), nil
		default:
			word := firstWord(line)
			// A capitalised word marks a title unless it is exactly a key, so that "Home lab" is not taken for a typo of "name: lab".
			if key := spelling.Closest(asKey(word), keys); key != "" && (key == asKey(word) || word == strings.ToLower(word)) {
				return nil, fmt.Errorf("line %d: %q could be a title, or %s without its colon; begin a title with #, and write a setting as `key: value`", i+1, line, key)
			}
			note(fmt.Sprintf("%s:%d: %q is taken as a title; begin it with # to say so", path, i+1, line))
			lines[i] = "#" + lines[i]
		}
	}
	return text, nil // With no settings beneath it, prose is not a title.
}

// isProse reports whether a line starts as a sentence might, and has no colon or equals sign.
func isProse(line string) bool {
	first, _ := utf8.DecodeRuneInString(line)
	return (first == '(' || unicode.In(first, unicode.L, unicode.N)) && !strings.ContainsAny(line, ":=")
}

func firstWord(line string) string {
	rest := strings.TrimLeftFunc(line, func(r rune) bool { return r == '_' || r == '-' || unicode.In(r, unicode.L, unicode.N) })
	return strings.TrimSuffix(line, rest)
}
