package resend

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

func TestAgain(t *testing.T) {
	for name, row := range map[string]struct {
		outcomes      []Outcome
		again, repeat bool
	}{
		"an answer is final":                           {outcomes: []Outcome{Answered}},
		"refusals are not counted, and make no repeat": {outcomes: slices.Repeat([]Outcome{Refused}, 9), again: true},
		"planned stops are not counted":                {outcomes: slices.Repeat([]Outcome{Unanswered}, 9), again: true, repeat: true},
		"a repeat stays one":                           {outcomes: []Outcome{Lost, Lost, Lost, Refused}, again: true, repeat: true},
		"the fourth loss is the last":                  {outcomes: []Outcome{Lost, Lost, Refused, Lost, Lost}, repeat: true},
	} {
		request := &pb.Message{}
		attempts, again := Start(request), false
		for _, outcome := range row.outcomes {
			again = attempts.Again(outcome)
		}
		assert.Equal(t, row.again, again, name)
		assert.Equal(t, row.repeat, request.Sending.Repeat, name)
		assert.NotZero(t, request.Sending.Request, name)
	}
}

func TestARequestThatIsPassedOnKeepsItsToken(t *testing.T) {
	request := &pb.Message{Sending: &pb.Sending{Request: 7, Repeat: true}}
	Start(request).Again(Refused)
	assert.EqualValues(t, 7, request.Sending.Request)
	assert.True(t, request.Sending.Repeat)
}
