package confine

// Refusal says why [NewBlock] would not take over this process's cgroup, or is nil. It changes nothing.
func Refusal(own string) error { return cgroup(own).checkDelegated() }
