package state

import (
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/internal/cluster/idempotency"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

const (
	repeatPrefix = pb.ObjectPrefix + "repeat-"
	// repeatTTL is how long the store remembers a repeat. It is far longer than a member is left frozen.
	repeatTTL = 24 * time.Hour
)

// alreadyApplied reports whether the store has a record that another attempt at a request has taken effect.
// If not, and this attempt needs a record, that is written in the same transaction, as an object that expires.
func alreadyApplied(within *records.Txn, token *pb.Sending) bool {
	t := txn{within}
	if t.Confirm(); !idempotency.IsSet(token) {
		return false
	}
	key := repeatPrefix + strconv.FormatUint(token.Request, 16)
	if t.entry(key) != nil {
		return true
	}
	if idempotency.MustPersist(token) {
		t.putEntry(&pb.Entry{Key: key, Expires: timestamppb.New(t.Now().Add(repeatTTL))}, records.Raw{})
	}
	return false
}
