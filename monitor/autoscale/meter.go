package autoscale

import (
	"time"

	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// historyLength is how many periods with completed calls a meter remembers.
const historyLength = 12

// meter counts a version's calls in the current period, and remembers earlier periods.
type meter struct {
	period     policy.Period
	replicas   int // How many replicas the period began with.
	history    []policy.Calls
	historySum policy.Calls
}

// stale reports whether the period must start again before a decision.
// Starting again whenever the number of replicas changes is the cool-down of the threshold policy's rate rules.
func (m *meter) stale(replicas int) bool { return m.replicas != replicas || m.period.Start.IsZero() }

// restart moves the period's calls into the history, and begins another period.
func (m *meter) restart(replicas int, now time.Time) {
	if m.period.Completed.Count > 0 {
		m.history = append(m.history[max(0, len(m.history)+1-historyLength):], m.period.Completed)
		m.historySum = policy.Calls{}
		for _, calls := range m.history {
			m.historySum = m.historySum.Plus(calls)
		}
	}
	m.period, m.replicas = policy.Period{Start: now}, replicas
}
