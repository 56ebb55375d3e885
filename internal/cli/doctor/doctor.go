// Package doctor checks a machine and a cluster, and says what to fix. It changes nothing.
package doctor

import (
	"fmt"
	"strings"
)

// State is how a check came out.
type State string

// The states. With a warning hotpin works, and with a failure some of it does not.
const (
	OK   State = "ok"
	Warn State = "warn"
	Fail State = "fail"
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	// Remedy is empty if all is well.
	Remedy string `json:"remedy"`
}

func found(check, format string, args ...any) Finding {
	return Finding{Check: check, State: OK, Detail: strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", " | ")}
}

// is gives a finding a state and its remedy, if a condition holds.
func (f Finding) is(state State, holds bool, remedy string, args ...any) Finding {
	if holds {
		f.State, f.Remedy = state, fmt.Sprintf(remedy, args...)
	}
	return f
}

func failed(check string, err error, remedy string, args ...any) Finding {
	return found(check, "%v", err).is(Fail, true, remedy, args...)
}
