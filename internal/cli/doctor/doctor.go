// Package doctor checks a machine and a cluster, and says what to fix. It changes nothing.
package doctor

import (
	"fmt"
	"strings"
)

// State is how a check came out.
type State string

// The states. With Warn, hotpin works. With Fail, some part of it does not.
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

// found returns a finding whose state is OK.
func found(check, format string, args ...any) Finding {
	return Finding{Check: check, State: OK, Detail: strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", " | ")}
}

// flag gives a finding a state and a remedy.
func (f Finding) flag(state State, remedy string, args ...any) Finding {
	f.State, f.Remedy = state, fmt.Sprintf(remedy, args...)
	return f
}

// flagIf gives a finding a state and a remedy if holds is true.
func (f Finding) flagIf(state State, holds bool, remedy string, args ...any) Finding {
	if holds {
		return f.flag(state, remedy, args...)
	}
	return f
}

func failed(check string, err error, remedy string, args ...any) Finding {
	return found(check, "%v", err).flag(Fail, remedy, args...)
}
