package messages

// Add counts the calls that another sender of the same function holds. Other may be nil.
func (d *Demand) Add(other *Demand) {
	d.Queued += other.GetQueued()
	d.Running += other.GetRunning()
	d.Stored = max(d.Stored, other.GetStored())
	d.StoredAgeMicros = max(d.StoredAgeMicros, other.GetStoredAgeMicros())
	if other.GetWaiting() {
		if !d.Waiting {
			d.Offered = 0 // It was of no waiting call.
		}
		d.Waiting, d.Offered = true, max(d.Offered, other.Offered)
	}
}

// SumDemand adds up the calls that senders hold, by function.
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
