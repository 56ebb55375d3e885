// Package textfile reads text that a person saved.
package textfile

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's text as UTF-8. A file that has no byte-order mark, and is not UTF-8 from
// start to end, is Windows-1252. Detectors that go by letter frequencies misread short tables.
func Decode(file io.ReaderAt) (text io.Reader, isWindows1252 bool) {
	decode := func(unmarked transform.Transformer) io.Reader {
		return transform.NewReader(io.NewSectionReader(file, 0, math.MaxInt64), unicode.BOMOverride(unmarked))
	}
	if _, err := io.Copy(io.Discard, decode(encoding.UTF8Validator)); errors.Is(err, encoding.ErrInvalidUTF8) {
		return decode(charmap.Windows1252.NewDecoder()), true
	}
	return decode(transform.Nop), false
}

// Read returns a file's decoded text.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _ := Decode(bytes.NewReader(data))
	return io.ReadAll(text)
}
