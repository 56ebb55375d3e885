package caller

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// script is a link that gives its responses in order, and keeps the requests.
type script struct {
	Link
	responses, requests []*pb.Message
}

func (s *script) Request(_ context.Context, m *pb.Message) (*pb.Message, error) {
	response := s.responses[len(s.requests)]
	s.requests = append(s.requests, m)
	return response, response.Err()
}

func scripted(responses ...*pb.Message) (*Caller, *script) {
	s := &script{responses: responses}
	return New(s, func() int { return 1 << 20 }), s
}

func page(cursor string, ids ...string) *pb.Message {
	page := &pb.JobPage{Cursor: cursor}
	for _, id := range ids {
		page.Jobs = append(page.Jobs, &pb.Job{Id: id})
	}
	return pb.Answer(0, &pb.GenericResponse_Jobs{Jobs: page})
}

func changed(c *pb.JobsChanged) *pb.Message {
	return pb.Answer(0, &pb.GenericResponse_JobsChanged{JobsChanged: c})
}

var outage = pb.Respond(0, pb.Errorf(pb.ErrUnavailable, "storage is away"))

func TestASubmitHasOnlyTheSettingsThatWereGiven(t *testing.T) {
	c, link := scripted(pb.Succeed(0), pb.Succeed(0))
	for _, s := range []Submission{{Key: "k"}, {Key: "k", ResultTTL: time.Hour, RoutingKey: "user", StoreAs: "out", Timeout: time.Second}} {
		_, err := c.Submit(t.Context(), s)
		require.NoError(t, err)
	}
	full := &pb.Submit{Key: "k", ResultTtl: durationpb.New(time.Hour), RoutingKey: "user", StoreAs: "out", Timeout: durationpb.New(time.Second)}
	assert.Equal(t, (&pb.Submit{Key: "k"}).String(), link.requests[0].GetSubmit().String(), "a result_ttl would stop a failed job from being kept for 7 days")
	assert.Equal(t, full.String(), link.requests[1].GetSubmit().String())
}

func TestAListGoesOnPastAnEmptyPageAndEndsWithItsError(t *testing.T) {
	c, link := scripted(page("1", "a"), page("2"), page("3", "b"), outage)
	var ids []string
	var last error
	for job, err := range c.Jobs().List(t.Context(), JobFilter{}) {
		ids, last = append(ids, job.GetId()), err
	}
	assert.Equal(t, []string{"a", "b", ""}, ids)
	require.ErrorIs(t, last, pb.ErrUnavailable)
	assert.Equal(t, "3", link.requests[3].GetListJobs().Cursor)
}

func TestARetryThatFailsSaysHowFarItCame(t *testing.T) {
	c, link := scripted(changed(&pb.JobsChanged{Changed: 3, Cursor: "1"}), changed(&pb.JobsChanged{Changed: 4, Skipped: 1, Cursor: "2"}), outage)
	total, err := c.Jobs().RetryFailed(t.Context(), "f")
	require.ErrorIs(t, err, pb.ErrUnavailable)
	assert.Equal(t, []uint32{7, 1}, []uint32{total.Changed, total.Skipped})
	assert.Equal(t, "2", link.requests[2].GetRetryJobs().Cursor)
}

func TestManyIDsAreRetriedInGroupsAndEachOnce(t *testing.T) {
	c, link := scripted(changed(&pb.JobsChanged{Changed: pb.MaxRetriedIDs}), changed(&pb.JobsChanged{Changed: 1}))
	var ids []string
	for i := range pb.MaxRetriedIDs + 1 {
		ids = append(ids, fmt.Sprint(i))
	}
	total, err := c.Jobs().Retry(t.Context(), append(ids, "0")...)
	require.NoError(t, err)
	assert.EqualValues(t, len(ids), total.Changed)
	assert.Equal(t, ids[pb.MaxRetriedIDs:], link.requests[1].GetRetryJobs().Ids)
}

func TestAPickledResultSaysWhoCanReadIt(t *testing.T) {
	result, err := ResultOf(pb.Succeed(0, &pb.Value{Codec: pb.Buffer}, &pb.Value{Codec: pb.Pickle}), nil)
	require.NoError(t, err)
	assert.ErrorContains(t, result.Decode(new(any)), "a pickle, which only Python can read")
}
