package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestJSONLinesAsPeopleSaveThem(t *testing.T) {
	const clean = "{\"a\": \"é\"}\n2\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, text := range []string{clean, utf16, "\uFEFF{\"a\": \"é\"}\r\n2", "\n  {\"a\": \"é\"} \n\t\n2\n\n"} {
		inputs, err := readJSONLines(strings.NewReader(text))
		require.NoError(t, err)
		require.Len(t, inputs, 2)
		assert.JSONEq(t, `{"a": "é"}`, string(inputs[0].value))
		assert.Equal(t, "2", string(inputs[1].value))
	}
	_, err = readJSONLines(strings.NewReader("1\n\"\xe9\"\n"))
	require.ErrorContains(t, err, "line 2 is not UTF-8")
}
