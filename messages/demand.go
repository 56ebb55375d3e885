package messages

// Add adds another sender's demand for the same function. Other may be nil.
func (d *Demand) Add(other *Demand) {
	d.Queued += other.GetQueued()
	d.Running += other.GetRunning()
	d.Stored = max(d.Stored, other.GetStored())
	d.StoredAgeMicros = max(d.StoredAgeMicros, other.GetStoredAgeMicros())
	if other.GetWaiting() {
		if !d.Waiting {
			d.Offered = 0 // It counts only for a sender that has a backlog.
		}
		d.Waiting, d.Offered = true, max(d.Offered, other.Offered)
	}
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
