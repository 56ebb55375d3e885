package replicas

// Renewing is the reason for a pin that takes the place of an outdated replica.
const Renewing = "replacing a replica that has the old value of a secret"

// Outdated reports whether the replica has the old value of a secret, as of the latest [Table.MarkOutdated].
func (r *Replica) Outdated() bool { return r.outdated }

// MarkOutdated finds the replicas that have the old value of a secret, and reports whether any of them is wanted.
// It goes by what executors report, so a new leader finishes the replacements that an earlier one began.
func (t *Table) MarkOutdated() (anyWanted bool) {
	for r := range t.All() {
		v := t.VersionOf(r)
		r.outdated = v != nil && r.Status.SecretsRevision != t.catalog.SecretsRevision(v.Spec)
		anyWanted = anyWanted || (r.outdated && r.Wanted())
	}
	return anyWanted
}
