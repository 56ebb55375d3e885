package jobs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

func TestOnlyASurveyAsksAboutEveryFunction(t *testing.T) {
	b, now := newBacklogs(), time.Now()
	capacity := map[string]uint32{"idle": 1, "busy": 2}

	survey := b.newClaim(capacity, now)
	assert.True(t, survey.AllBacklogs)
	assert.Equal(t, capacity, survey.Capacity)
	b.update(survey, &pb.ClaimedJobs{Backlog: map[string]uint32{"busy": 100_000, "cold": 1}, AgeMicros: map[string]int64{"busy": 5}}, now, now)
	assert.Equal(t, dispatch.Backlog{Jobs: 100_000, Age: 5 * time.Microsecond}, b.known["busy"])

	b.touch("new")
	claim := b.newClaim(capacity, now)
	assert.False(t, claim.AllBacklogs)
	assert.Equal(t, map[string]uint32{"busy": 2, "new": 0}, claim.Capacity)
	b.update(claim, &pb.ClaimedJobs{}, now, now)
	assert.Equal(t, map[string]dispatch.Backlog{"cold": {Jobs: 1}}, b.known)
	assert.True(t, b.newClaim(capacity, now.Add(busySurveyInterval)).AllBacklogs)
}

func TestTheNextSurveyIsForADueJobUnlessTheLastWasSlow(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{0: 30 * time.Millisecond, 20 * time.Millisecond: 200 * time.Millisecond, time.Minute: idleSurveyInterval} {
		b, sent := newBacklogs(), time.Now()
		b.update(b.newClaim(map[string]uint32{}, sent), &pb.ClaimedJobs{NextDue: durationpb.New(30 * time.Millisecond)}, sent, sent.Add(took))
		assert.Equal(t, want, b.untilSurvey(sent.Add(took)))
	}
}
