package worker

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheCredentialsOfURLsAreMasked(t *testing.T) {
	for line, want := range map[string]string{
		"Collecting x@ https://me:pw@host/x.whl":                "Collecting x@ https://****@host/x.whl",
		"Invalid requirement: 'x y @ http://me:p%40w@h:80/x'":   "Invalid requirement: 'x y @ http://****@h:80/x'",
		"git+https://token@host/r.git and https://a:b@other/":   "git+https://****@host/r.git and https://****@other/",
		"Failed to parse: https://me:p/a@s#s?@host/simple":      "Failed to parse: https://****@host/simple",
		"Failed to parse: https://me:1st-half":                  "Failed to parse: https://me:****",
		"404 for url: https://host/x.zip?sig=abc&se=1 (from x)": "404 for url: https://host/x.zip?**** (from x)",
		"Retrying after an error: /x.zip?sig=abc":               "Retrying after an error: /x.zip?****",
	} {
		assert.Equal(t, want, maskURLs(line))
	}
	for _, line := range []string{
		"git+https://host/r.git@v1#egg=x",
		"Looking in indexes: http://host:8080/simple, http://[::1]:80, file:///wheels",
		"Is numpy/scipy installed? Write to me@example.com",
	} {
		assert.Equal(t, line, maskURLs(line))
	}
}

func TestSplitLines(t *testing.T) {
	long := strings.Repeat("x", maxLine-1)
	for text, want := range map[string][]string{
		"a\r\n\nb\nrest":       {"a", "", "b"},
		"10%\r50%\r100%\nrest": {"100%"},
		"\xff\nrest":           {"\uFFFD"},
		long + "éé\nrest":      {long, "éé"},
	} {
		lines, rest := splitLines([]byte(text), false)
		assert.Equal(t, want, lines)
		assert.Equal(t, "rest", string(rest))
	}
}
