package policy

import (
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Stored returns what is worth keeping for another leader.
func (e *LearnedProfile) Stored() *pb.Experience {
	return &pb.Experience{
		Last: e.last, Active: e.active, Fast: e.fast, Slow: e.slow,
		Excess: e.excess.stored(), Run: e.run.stored(), RunSquared: e.runSquared.stored(), Startup: e.startup.stored(),
		Pauses: slices.Clone(e.pauses.inOrder), Bursts: slices.Clone(e.bursts.inOrder), Burst: e.burst.peak,
	}
}

// Restore is the reverse of [LearnedProfile.Stored]. It allows for a leader whose clock was ahead.
func Restore(s *pb.Experience, now time.Time) *LearnedProfile {
	e := &LearnedProfile{
		last: min(s.GetLast(), seconds(now)), active: min(s.GetActive(), seconds(now)), fast: s.GetFast(), slow: s.GetSlow(),
		excess: restoreMean(s.GetExcess()), run: restoreMean(s.GetRun()), runSquared: restoreMean(s.GetRunSquared()), startup: restoreMean(s.GetStartup()),
	}
	e.burst.peak = s.GetBurst()
	for _, pause := range s.GetPauses() {
		e.pauses.add(float64(pause), pausesKept)
	}
	for _, burst := range s.GetBursts() {
		e.bursts.add(float64(burst), burstsKept)
	}
	return e
}

func (m mean) stored() *pb.Mean { return &pb.Mean{Value: m.value, Weight: m.weight} }

func restoreMean(m *pb.Mean) mean { return mean{m.GetValue(), m.GetWeight()} }
