package state

import (
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

const (
	repeatPrefix = pb.ObjectPrefix + "repeat-"
	// repeatsRemembered is far longer than a member is left frozen.
	repeatsRemembered = 24 * time.Hour
)

// isOvertaken reports whether a repeat of a request has taken effect. If this is that repeat, it is
// remembered along with the change, as an object that expires. The usual request is sent once, and writes nothing here.
func isOvertaken(within *records.Txn, sending *pb.Sending) bool {
	t := txn{within}
	if t.Confirm(); sending.GetRequest() == 0 {
		return false
	}
	key := repeatPrefix + strconv.FormatUint(sending.Request, 16)
	if t.entry(key) != nil {
		return true
	}
	if sending.Repeat {
		t.putEntry(&pb.Entry{Key: key, Expires: timestamppb.New(t.Now().Add(repeatsRemembered))}, records.Raw{})
	}
	return false
}
