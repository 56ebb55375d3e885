package messages

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/hotpin/hotpin/internal/base/limit"
)

// IsPlainCall reports whether the message is a call that needs nothing that only a scheduler has: storage, or what other callers have done.
func (m *Message) IsPlainCall() bool {
	call := m.GetCall()
	return call != nil && !call.Stream && call.Key == "" && call.StoreAs == "" && (call.Timeout == nil || call.Timeout.AsDuration() > 0) &&
		!slices.ContainsFunc(m.Values, func(v *Value) bool { return v.Codec == Ref })
}

// IsSeries reports whether the message stands for many calls, as a run and a lease do.
func (c *Call) IsSeries() bool { return c.GetRun() > 0 || c.GetLease() != "" }

// LeaseHost returns the [Credit.LeaseHost] of a loopback network, which is zero if the network has no name.
func LeaseHost(loopback string) uint64 {
	if loopback == "" {
		return 0
	}
	hash := sha256.Sum256([]byte(loopback))
	return binary.BigEndian.Uint64(hash[:])
}

// EndsNoCall reports whether the response to a series only says that the series is over. Any other is the outcome of a call.
func EndsNoCall(response *Message) bool {
	return response.GetResponse().GetSuccess() && len(response.Values) == 0
}

// ValidateSettings reports what is wrong with a call's routing key, timeout or store_as.
func (c *Call) ValidateSettings() error {
	switch {
	case len(c.GetKey()) > limit.KeyBytes:
		return Errorf(ErrInvalid, "the routing key is %d bytes, over the limit of %d; send a hash of it", len(c.Key), limit.KeyBytes)
	case c.GetTimeout() != nil && c.Timeout.AsDuration() <= 0:
		return Errorf(ErrInvalid, "the call's timeout (%s) must be above zero, or left out", c.Timeout.AsDuration())
	case c.GetStoreAs() != "":
		return ValidateKey(c.StoreAs)
	}
	return nil
}
