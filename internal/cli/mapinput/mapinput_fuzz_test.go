package mapinput

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzJSONLines(f *testing.F) {
	for _, seed := range []string{"1\n\n\"a\"\r\n{\"b\": [null]}", "[1, 2]", "a,b\n", strings.Repeat("[", 20_000)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		lines, _, err := Read(strings.NewReader(text), "in.jsonl", Options{})
		if err != nil || strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") { // UTF-16 has other bytes for the same lines.
			return
		}
		var want []Line
		for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
			if line = strings.TrimSpace(line); line != "" {
				want = append(want, Line{i + 1, json.RawMessage(line)})
			}
		}
		assert.Equal(t, want, lines, "each line is one call, as it was written")
	})
}

func FuzzCSV(f *testing.F) {
	for _, seed := range []string{"a,b\n1,x\n,\"y\nz\"\n", "Our sales\r\n\r\nsum;zip\r\n1.234,5;01067\r\n2;10115\r\n", "a\tb\r1e+5\t1\u00a0234\r", "a|b\n1,234|1.5\n"} {
		f.Add(seed, uint8(0))
	}
	f.Fuzz(func(t *testing.T, text string, headerLine uint8) {
		lines, _, _ := Read(strings.NewReader(text), "in.csv", Options{HeaderLine: int(headerLine)})
		var previous int
		var first map[string]json.RawMessage
		for _, line := range lines {
			require.Greater(t, line.Number, previous)
			previous = line.Number
			var object map[string]json.RawMessage
			require.NoError(t, json.Unmarshal(line.Value, &object), "%s", line.Value)
			if first == nil {
				first = object
			}
			require.Equal(t, slices.Sorted(maps.Keys(first)), slices.Sorted(maps.Keys(object)))
			for column, value := range object {
				if string(first[column]) == "null" {
					first[column] = value
				}
				if string(value) != "null" {
					assert.Equal(t, first[column][0] == '"', value[0] == '"', "the column %q is both text and numbers", column)
				}
			}
		}
	})
}
