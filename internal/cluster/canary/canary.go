// Package canary has the two rules for a version that takes a share of a function's calls: which calls it
// gets, and when it fails too often to be kept. It does no I/O and reads no clock.
//
// The leader withdraws a canary by the [Trial] of the whole cluster. Each sender keeps a trial of its own calls too,
// so that it can stop sending to a bad canary without waiting for the leader.
package canary

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
)

const (
	// minErrors keeps a few unlucky calls from ending a canary.
	minErrors = 10
	// maxStraightErrors is how many calls a canary that has never succeeded may fail, however little is known of the stable version.
	maxStraightErrors = 20
	// deviations is the width of the range that an error rate is taken to lie in. The rule is asked again and again, so the range is wide.
	deviations = 3
	// overallMargin is how much higher a canary's error rate must be over the whole trial.
	overallMargin = 0.01
	// recentMargin is how much higher it must be over the latest recentCalls. That finds a canary which breaks after a good start.
	recentMargin = 0.25
	recentCalls  = 200
)

// Takes reports whether a function's canary gets the calls that have some routing key or job id.
// Every sender gives the same answer, and a canary with a larger share keeps the keys of one with a smaller share.
func Takes(share float64, function, key string) bool {
	hash := sha256.Sum256([]byte(function + "/" + key))
	return float64(binary.BigEndian.Uint64(hash[:])) < share*math.MaxUint64
}

// Tally counts the calls of one version that have ended, and those of them that failed.
type Tally struct{ Calls, Errors uint64 }

func (t Tally) plus(other Tally) Tally { return Tally{t.Calls + other.Calls, t.Errors + other.Errors} }

func (t Tally) allFailed() bool { return t.Calls > 0 && t.Errors == t.Calls }

// errorRate returns the range in which the version's true rate of errors lies. It is Wilson's score interval.
func (t Tally) errorRate() (low, high float64) {
	if t.Calls == 0 {
		return 0, 1
	}
	const z2 = deviations * deviations
	calls, errors := float64(t.Calls), float64(t.Errors)
	middle, spread := errors+z2/2.0, deviations*math.Sqrt(errors*(calls-errors)/calls+z2/4.0)
	return (middle - spread) / (calls + z2), (middle + spread) / (calls + z2)
}

// Figures are the calls of both versions over one period.
type Figures struct{ Stable, Canary Tally }

func (f Figures) plus(other Figures) Figures {
	return Figures{f.Stable.plus(other.Stable), f.Canary.plus(other.Canary)}
}

// worseBy reports whether the canary's error rate is clearly above the stable version's, by more than a margin.
func (f Figures) worseBy(margin float64) bool {
	least, _ := f.Canary.errorRate()
	_, most := f.Stable.errorRate()
	return f.Canary.Errors >= minErrors && least > most+margin
}

// Trial compares a canary with the stable version. Its zero value has seen no calls.
type Trial struct{ overall, recent Figures }

// Add counts calls that have ended. If the canary now fails clearly more often than the stable version, it returns the figures that show it.
func (t *Trial) Add(ended Figures) (evidence Figures, failed bool) {
	if t.recent.Canary.Calls >= recentCalls {
		t.recent = Figures{}
	}
	t.overall, t.recent = t.overall.plus(ended), t.recent.plus(ended)
	neverWorks := t.overall.Canary.allFailed() && t.overall.Canary.Errors >= maxStraightErrors && !t.overall.Stable.allFailed()
	if neverWorks || t.overall.worseBy(overallMargin) {
		return t.overall, true
	}
	return t.recent, t.recent.worseBy(recentMargin)
}

// HasEnough reports whether a canary that has failed every call so far has so many more running that they will settle its trial.
func (t *Trial) HasEnough(running int) bool {
	so := t.overall.Canary
	return so.allFailed() && so.Errors < maxStraightErrors && so.Errors+uint64(running) >= maxStraightErrors
}
