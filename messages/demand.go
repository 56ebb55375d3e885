package messages

import "cmp"

// Add adds another sender's demand for the same function. Other may be nil.
func (d *Demand) Add(other *Demand) {
	d.Queued += other.GetQueued()
	d.Running += other.GetRunning()
	d.Jobs = max(d.Jobs, other.GetJobs())
	d.OldestJobMicros = max(d.OldestJobMicros, other.GetOldestJobMicros())
	if other.GetWaiting() {
		if !d.Waiting {
			d.KnownReplicas = 0 // It counts only for a sender that has a backlog.
		}
		d.Waiting, d.KnownReplicas = true, max(d.KnownReplicas, other.KnownReplicas)
	}
	if other.GetCanary() != nil {
		d.Canary = cmp.Or(d.Canary, &Demand{})
		d.Canary.Add(other.Canary)
	}
}

// Calls returns how many calls are queued and running, for the function's present version and its canary together. The demand may be nil.
func (d *Demand) Calls() (queued, running uint32) {
	return d.GetQueued() + d.GetCanary().GetQueued(), d.GetRunning() + d.GetCanary().GetRunning()
}

// SumDemand adds up the demand of all senders, by function.
func SumDemand(all []*Demand) map[string]*Demand {
	totals := map[string]*Demand{}
	for _, d := range all {
		if totals[d.Function] == nil {
			totals[d.Function] = &Demand{}
		}
		totals[d.Function].Add(d)
	}
	return totals
}
