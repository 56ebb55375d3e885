package config

import (
	"cmp"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// assumedMemory stands in for the memory of a machine that does not say how much it has.
const assumedMemory = 4 << 30

// Sizes are a member's limits on values, in bytes.
type Sizes struct {
	// MaxPayload limits a request's or a result's values, and MaxBuffered the data that no handle can stand for.
	MaxPayload, MaxBuffered int
	ObjectCache             int
}

// Sizes returns the sizes that were set and, for the others, the defaults on a machine with so much memory.
func (m *Member) Sizes(memory int64) Sizes {
	machine := int(cmp.Or(memory, assumedMemory))
	s := Sizes{MaxPayload: limit.PayloadBytes, MaxBuffered: limit.BufferedBytes}
	if m.Tier == pb.Executor {
		s.MaxPayload = max(machine/2, limit.BufferedBytes) // A result is held twice while it leaves its worker.
		s.ObjectCache = min(cmp.Or(int(m.Memory), machine), machine) / 4
	}
	if m.Flags.Changed("max-payload") {
		s.MaxPayload, s.MaxBuffered = int(m.Shared.MaxPayload), int(m.Shared.MaxPayload)
	}
	if m.Flags.Changed("object-cache") {
		s.ObjectCache = int(m.Shared.ObjectCache)
	}
	return s
}
