package messages

import "slices"

// Stores returns the stores that the storage members report, each once.
func (s *Status) Stores() (stores []*StoreSummary) {
	for _, m := range s.GetMembers() {
		if m.Store == nil {
			continue
		}
		if i := slices.IndexFunc(stores, func(known *StoreSummary) bool { return known.Location == m.Store.Location }); i < 0 {
			stores = append(stores, m.Store)
		} else if len(m.Store.Problems()) > len(stores[i].Problems()) { // Only one member may have noticed a problem.
			stores[i] = m.Store
		}
	}
	return stores
}

// NearlyFull reports whether a store is not yet full, but has less free space than a tenth of its data plus 1 MiB.
func (s *StoreSummary) NearlyFull() bool {
	return !s.Full && s.FreeBytes != nil && *s.FreeBytes < s.UsedBytes/10+1<<20
}

// Problems names each thing that is wrong with a store, in a word or two.
func (s *StoreSummary) Problems() (troubles []string) {
	if s.Full {
		troubles = append(troubles, "full")
	} else if s.NearlyFull() {
		troubles = append(troubles, "nearly full")
	}
	if s.Damaged > 0 {
		troubles = append(troubles, "damaged")
	}
	if s.LacksReplica {
		troubles = append(troubles, "no replica")
	}
	return troubles
}
