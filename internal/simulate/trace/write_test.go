package trace

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadGivesBackWhatWasWritten(t *testing.T) {
	functions := []Function{
		{`a,"b"`, []Call{{1234 * ms, 0}, {300*24*time.Hour + time.Microsecond, 7 * time.Microsecond}}},
		{"function", []Call{{2000 * ms, 1001 * ms}}},
	}
	var text strings.Builder
	require.NoError(t, Write(&text, functions))
	assert.Equal(t, header+`1.234000,"a,""b""",0.000000
2.000000,function,1.001000
25920000.000001,"a,""b""",0.000007
`, text.String())

	got, err := readText(t, text.String())
	require.NoError(t, err)
	assert.Equal(t, functions, got)
}
