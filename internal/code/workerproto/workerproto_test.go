package workerproto

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// A frame that is read holds no more than the limit, and is written as the bytes that it came from.
func FuzzReader(f *testing.F) {
	const maxBytes = 200
	request, _ := EncodeMessage(&pb.Message{Body: &pb.Message_Get{Get: &pb.Get{Key: "k"}}})
	f.Add(Frame{Kind: Request, ID: 1, Extra: 2, Values: request}.Append(nil))
	f.Add(Frame{Kind: Raised, Values: JSON(Exception{Type: "E", Message: "é"})}.Append(nil))
	f.Add(Frame{Kind: Result, Values: []*pb.Value{{Codec: pb.Bytes, Data: make([]byte, maxBytes+1)}}}.Append(nil))
	f.Add(bytes.Repeat([]byte("?"), HeaderSize))
	f.Fuzz(func(t *testing.T, stream []byte) {
		from := bytes.NewReader(stream)
		frame, err := (&Reader{From: from, Limit: maxBytes}).Read()
		require.LessOrEqual(t, pb.PayloadSize(frame.Values), maxBytes)
		if err != nil || frame.Refusal != nil {
			return
		}
		require.Equal(t, stream[:len(stream)-from.Len()], frame.Append(nil))
		if e, err := frame.Exception(); err == nil {
			require.True(t, utf8.ValidString(e.Type+e.Message+e.Traceback))
		}
		if m, err := frame.DecodeMessage(); err == nil {
			_, err = EncodeMessage(m)
			require.NoError(t, err)
		}
	})
}

func TestASizeMayNeedMoreThan32Bits(t *testing.T) {
	for _, size := range []int{longSize - 1, longSize, 5 << 30} {
		codec, got, err := (&Reader{From: bytes.NewReader(appendValueHeader(nil, pb.Bytes, size))}).readValueHeader()
		require.NoError(t, err)
		assert.Equal(t, []int{int(pb.Bytes), size}, []int{int(codec), got})
	}
}

func TestManySmallValuesAreRefusedAndTheNextFrameIsRead(t *testing.T) {
	small := &pb.Value{Codec: pb.Buffer, Data: make([]byte, 40)}
	stream := Frame{Kind: Result, Values: []*pb.Value{small, small, small}}.Append(nil)
	reader := &Reader{From: bytes.NewReader(Frame{Kind: Result, Values: []*pb.Value{small, small}}.Append(stream)), BufferLimit: 100}
	frame, err := reader.Read()
	require.NoError(t, err)
	assert.Regexp(t, "the result has 120 bytes in values that are under 1 MiB", frame.Refusal.GetMessage())
	assert.Empty(t, frame.Values)
	frame, err = reader.Read()
	require.NoError(t, err)
	assert.Len(t, frame.Values, 2)
}

func TestALongExceptionKeepsItsEnds(t *testing.T) {
	values := JSON(Exception{Message: "first" + strings.Repeat("é", limit.ExceptionTextBytes) + "final"})
	e, err := Frame{Values: append(values, &pb.Value{Data: make([]byte, limit.ExceptionPickleBytes+1)})}.Exception()
	require.NoError(t, err)
	assert.Regexp(t, `^firsté+ \[65546 bytes left out\] é+final$`, e.Message)
	assert.Nil(t, e.Pickle)
}

func TestAProgramIsNeverAskedForAPickleAsALastResort(t *testing.T) {
	for _, accept := range []pb.Accept{pb.AcceptJSON, pb.AcceptPickle, pb.AcceptEither} {
		assert.EqualValues(t, accept, AcceptFlags(accept, true))
	}
	assert.EqualValues(t, pb.AcceptJSON, AcceptFlags(pb.AcceptLastResort, true))
	assert.EqualValues(t, pb.AcceptLastResort, AcceptFlags(pb.AcceptLastResort, false))
}

// The check of compatibility between releases reads this table, and not the constants.
func TestTheDocsListEachKindOfFrame(t *testing.T) {
	var want []string
	for descriptor, kinds := range map[string]map[string]Kind{
		"calls":   {"call": Call, "ping": Ping},
		"replies": {"ready": Ready, "result": Result, "raised": Raised, "invalid": Invalid, "chunk": Chunk, "fetch": Fetch, "request": Request, "health": Health, "oversize": Oversize, "rejected": Rejected},
		"control": {"load": Load, "arguments": Arguments, "cancel": Cancel, "more": More, "answer": Answer},
	} {
		for name, kind := range kinds {
			want = append(want, fmt.Sprintf("| %d %s | %s |", kind, name, descriptor))
		}
	}
	page, err := os.ReadFile("../../../docs/workers.md")
	require.NoError(t, err)
	assert.ElementsMatch(t, want, regexp.MustCompile(`(?m)^\| \d+ \w+ \| \w+ \|`).FindAllString(string(page), -1))
}
