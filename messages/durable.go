package messages

import "time"

const (
	// DefaultResultTTL is how long a durable call's result is kept.
	DefaultResultTTL = 24 * time.Hour
	// MaxResultWait is the longest that one GetResult waits.
	MaxResultWait = time.Minute
	// BatchSize is the size at which a message that gathers stored payloads takes no more.
	BatchSize = 16 << 20
)

// ResultTTLOrDefault is how long the call's result is kept.
func (s *Submit) ResultTTLOrDefault() time.Duration {
	return durationOr(s.GetResultTtl(), DefaultResultTTL)
}

// Settings returns what the call's attempts are made with, or nil if nothing is set.
func (s *Submit) Settings() *Call {
	if s.GetRoutingKey() == "" && s.GetStoreAs() == "" && s.GetTimeout() == nil {
		return nil
	}
	return &Call{Key: s.RoutingKey, StoreAs: s.StoreAs, Timeout: s.Timeout}
}

// Validate reports what is wrong with a call about to be submitted.
func (s *Submit) Validate() error {
	if delay := s.GetDelay().AsDuration(); delay < 0 {
		return Errorf(ErrInvalid, "the delay (%s) must not be negative", delay)
	}
	if ttl := s.ResultTTLOrDefault(); ttl <= 0 {
		return Errorf(ErrInvalid, "the result's time to live (%s) must be above zero, or nobody could read it", ttl)
	}
	return s.Settings().ValidateSettings()
}
