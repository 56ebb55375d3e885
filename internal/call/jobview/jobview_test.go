package jobview

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func value(codec pb.Codec, data string) *pb.Value { return &pb.Value{Codec: codec, Data: []byte(data)} }

func TestEveryKindOfArgumentIsShown(t *testing.T) {
	line, err := JSON(&pb.Job{Id: "1f"}, pb.ArgumentsOf([]*pb.Value{
		value(pb.JSON, "[12345678901234567890,\n 2]"),
		value(pb.JSON, "{\xff"),
		value(pb.Bytes, "raw"),
		value(pb.Ref, `{"key":"model"}`),
		value(pb.Keyword, "frame"), value(pb.Buffer, "1234"), value(pb.Pickle, "56"),
	}))
	require.NoError(t, err)
	var job struct {
		ID        string
		Attempts  *int
		Error     *string
		Arguments []argument
	}
	require.NoError(t, json.Unmarshal(line, &job))

	assert.NotContains(t, string(line), "\n")
	assert.Equal(t, []any{"1f", new(0), new("")}, []any{job.ID, job.Attempts, job.Error}, "a field is there even when it is zero")
	assert.Equal(t, []argument{
		{Codec: "json", Size: 26, Text: "[12345678901234567890,\n 2]", Value: json.RawMessage("[12345678901234567890,2]")},
		{Codec: "json", Size: 2, Text: "{\uFFFD"},
		{Codec: "bytes", Size: 3, Text: "(bytes, 3 B)"},
		{Codec: "reference", Size: 15, Text: `(the stored value "model")`},
		{Keyword: "frame", Codec: "pickle", Size: 6, Text: "(a pickle, 6 B)"},
	}, job.Arguments)
}

func TestALongArgumentIsCutForPeople(t *testing.T) {
	long := pb.ArgumentsOf([]*pb.Value{value(pb.JSON, strings.Repeat("7", 1<<20))})[0]
	assert.Equal(t, strings.Repeat("7", maxText)+"… (1.0 MiB in all)", Describe(long))
}
