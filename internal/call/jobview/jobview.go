// Package jobview shows a job with its arguments, alike for the CLI, HTTP and the dashboard.
package jobview

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	pb "github.com/hotpin/hotpin/messages"
)

// maxText is how many bytes of a JSON argument a person is shown.
const maxText = 4 << 10

// argument is [pb.Argument] as JSON. The schema JobArgument in scheduler/httpapi/openapi.yaml describes it.
type argument struct {
	Keyword string          `json:"keyword"`
	Codec   string          `json:"codec"`
	Size    int             `json:"size"`
	Text    string          `json:"text"`
	Value   json.RawMessage `json:"value,omitempty"`
}

// JSON renders a job on one line, with its arguments as one more member.
func JSON(job *pb.Job, arguments []pb.Argument) ([]byte, error) {
	rendered := make([]argument, len(arguments))
	for i, a := range arguments {
		codec := strings.ToLower(strings.TrimPrefix(a.Value.Codec.String(), "CODEC_"))
		if a.Value.Codec == pb.PackedPickle {
			codec = "pickle"
		}
		rendered[i] = argument{Keyword: a.Keyword, Codec: codec, Size: a.Size, Text: Describe(a)}
		a.Value.Use(func(data []byte) {
			if a.Value.Codec == pb.JSON && a.Value.OmittedSize == 0 && utf8.Valid(data) && json.Valid(data) { // Only the worker checks what was submitted.
				rendered[i].Value = bytes.Clone(data)
			}
		})
	}
	object, err := pb.MarshalJSON(job)
	if err != nil {
		return nil, err
	}
	list, err := json.Marshal(rendered)
	return fmt.Appendf(bytes.TrimSuffix(object, []byte("}")), `,"arguments":%s}`, list), err
}

// Describe returns an argument's value for a person to read: JSON as it is, or its beginning, and a description of anything else.
func Describe(a pb.Argument) (text string) {
	size := humanize.IBytes(uint64(a.Size))
	switch a.Value.Codec {
	case pb.JSON:
		a.Value.Use(func(data []byte) { text = strings.ToValidUTF8(string(data[:min(len(data), maxText)]), "\uFFFD") })
		if a.Size > maxText {
			text += fmt.Sprintf("… (%s in all)", size)
		}
		return text
	case pb.Ref:
		return fmt.Sprintf("(the stored value %q)", a.Value.Reference().Key)
	case pb.Pickle, pb.PackedPickle:
		return fmt.Sprintf("(a pickle, %s)", size)
	default:
		return fmt.Sprintf("(bytes, %s)", size)
	}
}
