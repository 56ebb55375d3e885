package messages

import "github.com/hotpin/hotpin/internal/base/limit"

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
