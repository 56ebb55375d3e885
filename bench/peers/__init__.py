"""The same workloads on hotpin and on its peers, in one run. `make bench-peers` runs `peers.compare`."""
