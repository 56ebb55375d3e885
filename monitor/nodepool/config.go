package nodepool

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/hotpin/hotpin/monitor/provider"
)

// Pool configures a set of machines from one provider, and when to add and remove them.
// docs/nodes.md describes each setting. A limit of zero means no limit, except for MaxNodes.
type Pool struct {
	Name, Provider string
	Sizes          []provider.Size
	// DedicatesCPUs is true if the pool's nodes may dedicate all their CPUs but one.
	DedicatesCPUs bool

	MinNodes, MaxNodes, MaxPending int
	// MaxRequests is how many machines the pool may ever be given.
	MaxRequests int
	// MaxSpend limits the sum of the machines' hourly prices.
	MaxSpend float64
	// MaxStepUp and MaxStepDown are the weight that may be added and removed in any StepInterval.
	MaxStepUp, MaxStepDown float64
	StepInterval           time.Duration

	// Setpoint is the largest share of each resource to have in use. Zero keeps no headroom.
	Setpoint float64
	// Margin is how far, as a share, the pool must be from its setpoint before it is resized.
	Margin float64
	// Excluded names the resources to which Setpoint does not apply.
	Excluded []string

	// IdleTimeout is how long a node must be spare before it is removed.
	IdleTimeout time.Duration
	// No node is removed within GracePeriod of one coming up, nor within LossGuard of one being lost.
	GracePeriod, LossGuard time.Duration
	BillingPeriod          time.Duration
	// ShutdownWindows, if set, replace the windows that follow from BillingPeriod.
	ShutdownWindows []time.Duration

	BootTimeout, PollInterval, StaleAfter time.Duration
	// ListingLag is how long a new machine may be missing from the provider's list.
	ListingLag time.Duration
}

// Defaults returns a pool that lacks only a name and a provider.
func Defaults() Pool {
	return Pool{
		Sizes:        []provider.Size{{Name: "default", Weight: 1}},
		MaxNodes:     1,
		StepInterval: time.Minute,
		IdleTimeout:  2 * time.Minute,
		GracePeriod:  2 * time.Minute,
		LossGuard:    2 * time.Minute,
		BootTimeout:  10 * time.Minute,
		PollInterval: 5 * time.Second,
		StaleAfter:   10 * time.Minute,
	}
}

const maxPoolNodes = 100_000

// validName leaves room for a node's suffix in the 63 characters that most providers allow.
var validName = regexp.MustCompile(`^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$`)

// Faults returns everything that is wrong with the configuration.
func (p *Pool) Faults() (faults []string) {
	require := func(ok bool, format string, args ...any) {
		if !ok {
			faults = append(faults, fmt.Sprintf(format, args...))
		}
	}
	require(validName.MatchString(p.Name), "name (%q) must be up to 40 lower-case letters, digits and '-', from a letter, since machines are named after it", p.Name)
	require(p.MaxNodes >= 0 && p.MaxNodes <= maxPoolNodes, "max_nodes (%d) must be from 0 to %d", p.MaxNodes, maxPoolNodes)
	require(p.MinNodes >= 0 && p.MinNodes <= max(0, p.MaxNodes), "min_nodes (%d) must be from 0 to max_nodes (%d)", p.MinNodes, p.MaxNodes)
	require(min(p.MaxPending, p.MaxRequests) >= 0 && min(p.MaxSpend, p.MaxStepUp, p.MaxStepDown) >= 0, "a limit must be a number above 0")
	require(min(p.IdleTimeout, p.GracePeriod, p.LossGuard, p.BillingPeriod, p.StepInterval, p.ListingLag) >= 0, "a duration must not be negative")
	require(p.BootTimeout > 0, "boot_timeout must be above zero, or a machine that never joins would never be ended")
	require(p.PollInterval >= Interval && p.StaleAfter > p.PollInterval, "poll_interval (%s) must be at least %s, and less than stale_after (%s)", p.PollInterval, Interval, p.StaleAfter)
	require(p.Setpoint >= 0 && p.Setpoint <= 1, "setpoint (%g) must be a share, such as 0.7", p.Setpoint)
	require(p.Margin >= 0 && p.Margin < 1, "margin (%g) must be a share under 1, such as 0.1", p.Margin)
	for _, name := range p.Excluded {
		require(slices.Contains(resourceNames[:], name), "exclude names %q, and the resources are %v", name, resourceNames)
	}
	if w := p.ShutdownWindows; w != nil {
		require(len(w) > 1 && slices.Min(w) >= 0 && w[1] >= time.Second, "shutdown_windows must be spans that are closed and open in turn, such as [54m, 5m, 1m], and open for at least 1s")
	}
	require(len(p.Sizes) > 0, "sizes must have at least one; leave it out to have hotpin learn what a node offers")
	for i, s := range p.Sizes {
		require(s.Name != "" && !slices.ContainsFunc(p.Sizes[:i], func(other provider.Size) bool { return other.Name == s.Name }), "each size needs a name of its own, and %q is empty or repeated", s.Name)
		require(s.Weight > 0 && s.Weight <= 1e6 && s.Price >= 0 && s.Price <= 1e9, "size %s needs a weight above 0, and a price from 0", s.Name)
		require(s.GPUMemory == 0 || s.GPUs > 0, "size %s has gpu_memory and no gpus; say how many", s.Name)
		require(cmp.Or(p.MaxStepUp, s.Weight) >= s.Weight && cmp.Or(p.MaxStepDown, s.Weight) >= s.Weight, "size %s has a weight of %g, which is more than one step; raise max_step_up and max_step_down", s.Name, s.Weight)
	}
	if len(p.Sizes) > 0 && p.MaxSpend > 0 {
		cheapest := slices.MinFunc(p.Sizes, byPrice).Price
		require(slices.ContainsFunc(p.Sizes, func(s provider.Size) bool { return s.Price > 0 }), "max_spend would limit nothing, since no size has a price")
		floor := float64(max(1, p.MinNodes)) * cheapest
		require(!exceeds(floor, p.MaxSpend), "max_spend (%g) is less than the %g that its fewest nodes cost", p.MaxSpend, floor)
	}
	return faults
}

func byPrice(a, b provider.Size) int { return cmp.Compare(a.Price, b.Price) }

func (p *Pool) overspends(spend float64) bool { return p.MaxSpend > 0 && exceeds(spend, p.MaxSpend) }

// exceeds reports whether amount is above limit by more than the rounding error in a sum of prices or weights.
func exceeds(amount, limit float64) bool { return amount > limit+1e-9*max(1, limit) }

// shutdownWindow reports whether a node of this age may be removed, and the age at which the next window opens.
func (p *Pool) shutdownWindow(age time.Duration) (open bool, next time.Duration) {
	spans := p.ShutdownWindows
	if period := p.BillingPeriod; spans == nil && period >= 6*time.Second { // A step might miss the window of a shorter period.
		// The window opens late enough to use most of the period, and early enough to avoid paying for the next.
		spans = []time.Duration{period / 60 * 54, period / 60 * 5, period - period/60*59}
	} else if spans == nil {
		return true, age
	}
	var cycle time.Duration
	for _, span := range spans {
		cycle += span
	}
	start := age - age%cycle
	for i := 0; ; i = (i + 1) % len(spans) {
		if isOpen := i%2 == 1; isOpen && start >= age {
			return open, start
		} else if isOpen && age < start+spans[i] {
			open = true
		}
		start += spans[i]
	}
}
