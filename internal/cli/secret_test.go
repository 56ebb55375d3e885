package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

func TestASecretIsReadAsItsOwnerMeantIt(t *testing.T) {
	for claim, row := range map[string]struct{ input, want, refusal string }{
		"one line loses its ending":        {input: "pä ss\n", want: "pä ss"},
		"it may have none":                 {input: "pass", want: "pass"},
		"blank lines go too":               {input: "\r\npass\r\n  \r\n", want: "pass"},
		"spaces stay":                      {input: " pass \n", want: " pass "},
		"several lines keep their endings": {input: "BEGIN\r\nkey\nEND\n", want: "BEGIN\r\nkey\nEND\n"},
		"a byte-order mark goes":           {input: "\xef\xbb\xbfpass\r\n", want: "pass"},
		"UTF-16 is decoded":                {input: "\xff\xfep\x00w\x00\r\x00\n\x00", want: "pw"},
		"an empty line is refused":         {input: "\n", refusal: "empty"},
		"binary data is refused":           {input: "\x80\xe9key", refusal: "base64"},
		"a NUL is refused":                 {input: "p\x00w\x00", refusal: "base64"},
		"a large file is refused":          {input: strings.Repeat("x", 9*limit.SecretBytes), refusal: "32 KiB"},
	} {
		value, err := readSecret(strings.NewReader(row.input))
		require.NoError(t, err, claim)
		if err := (&pb.SetSecret{Name: "KEY", Value: value}).Validate(); row.refusal != "" {
			assert.ErrorContains(t, err, row.refusal, claim)
		} else if assert.NoError(t, err, claim) {
			assert.Equal(t, row.want, value, claim)
		}
	}
}
