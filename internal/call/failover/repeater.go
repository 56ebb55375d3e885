package failover

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// noticePause lets a dispatcher notice the loss of an executor. A call that it sent there first would spend a second retry.
const noticePause = 50 * time.Millisecond

// Repeater does a client's part for a caller whose large result the scheduler reads: it makes the call again if that read is cut off.
type Repeater struct {
	// Request is the call's message.
	Request  *pb.Message
	deadline awake.Time // It is zero if there is none.
	resends  Resends
}

// NewRepeater returns the Repeater of a call that is about to be made for the first time.
func NewRepeater(request *pb.Message) Repeater {
	r := Repeater{Request: request}
	if timeout := request.GetCall().Timeout; timeout != nil {
		r.deadline = awake.Now().Add(timeout.AsDuration())
	}
	return r
}

// Again reports whether to make the call again, now that reading its result has failed with err.
// If so, it pauses briefly, and leaves the request with its attempt counted and with what is left of its timeout.
func (r *Repeater) Again(err error) bool {
	if !r.resends.Again(r.Request, err, false, false) {
		return false
	}
	if time.Sleep(noticePause); !r.deadline.IsZero() {
		r.Request.GetCall().Timeout = TimeoutAt(time.Now().Add(awake.Until(r.deadline)))
	}
	return true
}
