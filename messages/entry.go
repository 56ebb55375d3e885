package messages

import (
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hotpin/hotpin/internal/base/limit"
)

const (
	// ObjectPrefix starts the key of a value that never changes.
	ObjectPrefix = "hotpin/object/"
	// DefaultObjectTTL frees an object whose owner never dropped it.
	DefaultObjectTTL = 24 * time.Hour
)

// Reference stands for a stored value. As an argument, it reaches the function as that value.
type Reference struct {
	Key string `json:"key"`
	// Size is the value's size in bytes, or zero if it is unknown. Calls prefer the node that has the most of their data.
	Size int `json:"size,omitempty"`
	// Holder is the address of the executor that keeps the value. It is empty for a value in storage.
	Holder string `json:"holder,omitempty"`
}

// NewObjectKey returns a key that no other object has.
func NewObjectKey() string { return ObjectPrefix + rand.Text() }

// IsObject reports whether the value under a key never changes.
func IsObject(key string) bool { return strings.HasPrefix(key, ObjectPrefix) }

// Reference returns what the value refers to. Its key is empty if the value is no reference.
func (v *Value) Reference() Reference {
	if v.GetCodec() != Ref {
		return Reference{}
	}
	var r Reference // It escapes to the heap, so it is declared only after the common case has returned.
	v.Use(func(data []byte) {
		if json.Unmarshal(data, &r) != nil {
			r = Reference{}
		}
	})
	return r
}

// ValidateKey reports a key that the store cannot have.
func ValidateKey(key string) error {
	if key == "" || len(key) > limit.KeyBytes || !utf8.ValidString(key) {
		return Errorf(ErrInvalid, "a key is 1 to %d bytes of UTF-8, and %.64q is not", limit.KeyBytes, key)
	}
	return nil
}

// TTLOrDefault is how long the entry is kept, or zero for ever.
func (p *Put) TTLOrDefault() time.Duration {
	if IsObject(p.Key) {
		return durationOr(p.Ttl, DefaultObjectTTL)
	}
	return p.Ttl.AsDuration()
}

// Validate reports what is wrong with a request to store values.
func (p *Put) Validate(values []*Value) error {
	switch {
	case p.Ttl != nil && p.Ttl.AsDuration() <= 0:
		return Errorf(ErrInvalid, "the time to live (%s) must be above zero, or left out", p.Ttl.AsDuration())
	case !IsOneValue(values):
		return Errorf(ErrInvalid, "an entry is one value: JSON, bytes or a pickle")
	}
	return ValidateKey(p.Key)
}

// NoEntry says that nothing is stored under a key.
func NoEntry(key string) *Error {
	if IsObject(key) {
		return Errorf(ErrNotFound, "the object %.64s is gone: it was dropped, it expired, or it was a result that went with its node", key)
	}
	return Errorf(ErrNotFound, "no key %.64q; it was never set, or has expired or been deleted", key)
}
