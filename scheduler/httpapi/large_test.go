package httpapi

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// attempts is a scheduler that answers each attempt of a call with a response of its own.
type attempts struct {
	fakeScheduler
	responses []*pb.Message
}

func (s *attempts) Call(caller Caller, m *pb.Message) error {
	caller.Send(s.responses[m.GetCall().Attempt])
	return nil
}

// lostAfter is data whose executor is lost once some parts have been read.
type lostAfter struct {
	data  []byte
	parts int64
}

func (d lostAfter) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= d.parts*bulk.PartSize {
		return 0, pb.Errorf(pb.ErrUnavailable, "the executor was lost")
	}
	return copy(p, d.data[offset:]), nil
}

func TestACallIsMadeAgainIfItsLargeResultIsLost(t *testing.T) {
	first, other := bytes.Repeat([]byte("abc"), bulk.PartSize), bytes.Repeat([]byte("xyz"), bulk.PartSize)
	result := func(data []byte, parts int64) *pb.Message {
		return pb.Succeed(0, bulk.New(pb.Bytes, lostAfter{data, parts}, int64(len(data))))
	}
	outOfRetries := func() *pb.Message { return pb.Respond(0, pb.OutOfRetries("f", 1, 0, "it was lost")) }
	for name, c := range map[string]struct {
		responses []*pb.Message
		status    int
		body      []byte // If it is nil after a status of 200, the response is aborted.
	}{
		"any result replaces one that had not begun": {[]*pb.Message{result(first, 0), result(other[1:], 3)}, 200, other[1:]},
		"so does an error":                           {[]*pb.Message{result(first, 0), outOfRetries()}, statusOf(outOfRetries().GetResponse().Error), nil},
		"the same result goes on":                    {[]*pb.Message{result(first, 2), result(first, 1), result(first, 3)}, 200, first},
		"another result does not":                    {[]*pb.Message{result(first, 2), result(other, 3)}, 200, nil},
		"nor does a longer one":                      {[]*pb.Message{result(first[:len(first)-1], 2), result(first, 3)}, 200, nil},
		"nor does an error":                          {[]*pb.Message{result(first, 2), outOfRetries()}, 200, nil},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(NewHandler(&attempts{responses: c.responses}, Config{Token: "all", Metrics: writeOK}))
			defer server.Close()
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/v1/call/f", nil)
			require.NoError(t, err)
			request.Header.Set("Authorization", "Bearer all")
			response, err := server.Client().Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			require.Equal(t, c.status, response.StatusCode)
			if c.status == http.StatusOK {
				assert.Equal(t, c.body == nil, err != nil, err)
				assert.True(t, err != nil || bytes.Equal(c.body, body))
			}
		})
	}
}
