// Package order has the one comparison that the monitor's rankings need and package cmp lacks.
package order

// TrueFirst compares as [cmp.Compare] does, with true before false.
func TrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
