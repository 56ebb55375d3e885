package runs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// encoded is what Python's marshal.dumps([b"ab", (1, b"7")], 2) gives.
const encoded = "[\x02\x00\x00\x00s\x02\x00\x00\x00ab(\x02\x00\x00\x00i\x01\x00\x00\x00s\x01\x00\x00\x007"

func valuesOf(data string) []*pb.Value { return []*pb.Value{{Codec: pb.Bytes, Data: []byte(data)}} }

func items(l List) (all []string, err error) {
	for values, err := range l.All {
		if err != nil {
			return nil, err
		}
		all = append(all, values[0].Codec.String()+" "+string(values[0].Data))
	}
	return all, nil
}

func TestAListIsWhatPythonMarshals(t *testing.T) {
	var l List
	l.Add(valuesOf("ab"))
	first := l
	l.Add([]*pb.Value{{Codec: pb.JSON, Data: []byte("7")}})
	assert.Equal(t, encoded, string(l.Values()[0].Data))

	parsed, err := Parse(valuesOf(encoded))
	require.NoError(t, err)
	all, err := items(parsed)
	require.NoError(t, err)
	assert.Equal(t, []string{"CODEC_BYTES ab", "CODEC_JSON 7"}, all)
	rest, err := items(parsed.After(first))
	require.NoError(t, err)
	assert.Equal(t, all[1:], rest)
}

func TestAListThatIsCutShortIsAnError(t *testing.T) {
	for length := range len(encoded) {
		l, err := Parse(valuesOf(encoded[:length]))
		if err == nil {
			_, err = items(l)
		}
		assert.ErrorIs(t, err, pb.ErrInvalid, "%d bytes", length)
	}
}

func TestARunMustHaveAsManyItemsAsCallsAndFitAPacket(t *testing.T) {
	require.NoError(t, Validate(valuesOf(encoded), 2))
	require.ErrorIs(t, Validate(valuesOf(encoded), 3), pb.ErrInvalid)
	require.ErrorIs(t, Validate(valuesOf("[\xff\xff\xff\x7fN"), 1<<31-1), pb.ErrInvalid)
	require.ErrorIs(t, Validate(nil, 1), pb.ErrInvalid)
	var l List
	l.Add([]*pb.Value{{Codec: pb.Bytes, Data: make([]byte, MaxArgumentBytes)}})
	require.ErrorIs(t, Validate(l.Values(), 1), pb.ErrTooLarge)
}
