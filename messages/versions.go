package messages

import "google.golang.org/protobuf/proto"

// Versions returns the versions in a function's stored record, newest first. The function may be nil.
func (f *Function) Versions() []*Function {
	switch {
	case f == nil:
		return nil
	case f.Previous == nil:
		return []*Function{f}
	}
	var older FunctionList
	if older.UnmarshalVT(f.Older) != nil { // Stores and backups have checksums, so only a forged record gets here.
		older.Reset()
	}
	return append([]*Function{f, f.Previous}, older.Functions...)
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
	return alone
}
