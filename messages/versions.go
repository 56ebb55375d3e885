package messages

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Versions returns the versions in a function's stored record, newest first. The function may be nil.
func (f *Function) Versions() []*Function {
	var older FunctionList
	if older.UnmarshalVT(f.GetOlder()) != nil { // Stores and backups have checksums, so only a forged record gets here.
		older.Reset()
	}
	versions := append([]*Function{f.GetCanary(), f, f.GetPrevious()}, older.Functions...)
	return slices.DeleteFunc(versions, func(version *Function) bool { return version == nil })
}

// SetEarlier replaces the versions that are stored with this one. They are given newest first, and must each be alone.
func (f *Function) SetEarlier(earlier []*Function) {
	if f.Previous, f.Older = nil, nil; len(earlier) > 0 {
		f.Previous = earlier[0]
		f.Older, _ = (&FunctionList{Functions: earlier[1:]}).MarshalVT() // It fails only if a version changes meanwhile.
	}
}

// Alone returns a copy of a version without the others that are stored with it.
func (f *Function) Alone() *Function {
	alone := proto.CloneOf(f)
	alone.SetEarlier(nil)
	alone.Canary, alone.LastVersion = nil, 0
	return alone
}

// RecordID identifies a function's stored record. It changes with each deploy, and when a canary begins or ends. It is zero for nil.
func (f *Function) RecordID() uint64 { return f.GetDeployId() ^ f.GetCanary().GetDeployId() }

// IsCanary reports whether the version takes only a share of its function's calls.
func (f *Function) IsCanary() bool { return f.GetCanaryShare() > 0 }

// AllReplicas returns the replicas of a route and of its canary.
func (r *Route) AllReplicas() []*ReplicaAddress {
	return slices.Concat(r.Replicas, r.Canary.GetReplicas())
}

// FormatShare writes a share of the calls as a percentage, such as "10%" or "0.5%".
func FormatShare(share float64) string { return fmt.Sprintf("%.6g%%", 100*share) }
