package policy

import (
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Stored returns what is worth keeping for another leader.
func (p *LearnedProfile) Stored() *pb.LearnedProfile {
	return &pb.LearnedProfile{
		Last: p.last, Active: p.active, Fast: p.fast, Slow: p.slow,
		Excess: p.excess.stored(), Run: p.run.stored(), RunSquared: p.runSquared.stored(), Startup: p.startup.stored(),
		Pauses: slices.Clone(p.pauses.inOrder), Bursts: slices.Clone(p.bursts.inOrder), Burst: p.burst.peak,
	}
}

// Restore is the reverse of [LearnedProfile.Stored]. It allows for a leader whose clock was ahead.
func Restore(s *pb.LearnedProfile, now time.Time) *LearnedProfile {
	p := &LearnedProfile{
		last: min(s.GetLast(), seconds(now)), active: min(s.GetActive(), seconds(now)), fast: s.GetFast(), slow: s.GetSlow(),
		excess: restoreMean(s.GetExcess()), run: restoreMean(s.GetRun()), runSquared: restoreMean(s.GetRunSquared()), startup: restoreMean(s.GetStartup()),
	}
	p.burst.peak = s.GetBurst()
	for _, pause := range s.GetPauses() {
		p.pauses.add(float64(pause), maxPauses)
	}
	for _, burst := range s.GetBursts() {
		p.bursts.add(float64(burst), maxBursts)
	}
	return p
}

func (m mean) stored() *pb.Mean { return &pb.Mean{Value: m.value, Weight: m.weight} }

func restoreMean(m *pb.Mean) mean { return mean{m.GetValue(), m.GetWeight()} }
