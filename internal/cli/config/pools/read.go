package pools

import (
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/config/yamlfile"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
)

// Purpose is why pools are read.
type Purpose int

// The purposes. A simulation runs none of the programs that a pool names, so they need not exist.
const (
	ToRun Purpose = iota
	ToSimulate
)

// Read returns the pools that are listed under an entry of a file. It records their faults in the file.
func Read(file *yamlfile.File, list yamlfile.Entry, purpose Purpose) (pools []Pool) {
	for _, item := range file.Items(list) {
		r := &reader{file: file, purpose: purpose, pool: Pool{Rules: nodepool.Defaults()}, flags: setting.NewSet()}
		r.read(item)
		if name := r.pool.Rules.Name; slices.ContainsFunc(pools, func(p Pool) bool { return p.Rules.Name == name }) {
			file.Fault(item, "two pools are named %s; give one another name", name)
		}
		pools = append(pools, r.pool)
	}
	return pools
}

// reader reads one pool. It declares the pool's settings as flags, so that they are parsed and checked like all others.
type reader struct {
	file    *yamlfile.File
	purpose Purpose
	flags   *pflag.FlagSet
	pool    Pool
}

func (r *reader) read(item yamlfile.Entry) {
	file, rules := r.file, &r.pool.Rules
	earlierFaults, settings := len(file.Faults), file.Settings(item)
	r.declareRules()
	sizes, hasSizes := yamlfile.Extract(&settings, "sizes")
	if i := slices.IndexFunc(settings, func(e yamlfile.Entry) bool { return e.Key == "provider" }); i >= 0 {
		rules.Provider = strings.ToLower(settings[i].Value.Value)
	}
	factory := factoryNamed(rules.Provider)
	if factory == nil {
		file.Fault(item, "provider (%q) must be %s", rules.Provider, english.WordSeries(factoryNames(), "or"))
		return
	}
	finish := factory.declare(r)
	file.Apply(settings, r.flags, "sizes")
	rules.Provider = factory.name // Apply has set it as the file spells it.
	if hasSizes {
		rules.Sizes = nil
		for _, size := range file.Items(sizes) {
			rules.Sizes = append(rules.Sizes, r.size(size))
		}
	}
	if len(file.Faults) > earlierFaults { // The checks below would only report consequences of these faults.
		return
	}
	r.deriveDefaults()
	for _, limit := range []string{"max-pending", "max-requests", "max-spend", "max-step-up", "max-step-down"} {
		if flag := r.flags.Lookup(limit); flag.Changed && (flag.Value.String() == "0" || flag.Value.String() == "+Inf") {
			file.Fault(item, "%s is %s; leave it out for no limit, or set max_nodes to 0 for no nodes", setting.Key(flag), flag.Value)
		}
	}
	for _, fault := range append(rules.Faults(), finish()...) {
		file.Fault(item, "%s", fault)
	}
}

func (r *reader) declareRules() {
	f, rules := r.flags, &r.pool.Rules
	f.StringVar(&rules.Name, "name", "", "")
	f.StringVar(&rules.Provider, "provider", "", "")
	f.IntVar(&rules.MinNodes, "min-nodes", 0, "")
	f.IntVar(&rules.MaxNodes, "max-nodes", rules.MaxNodes, "")
	f.IntVar(&rules.MaxPending, "max-pending", 0, "")
	f.IntVar(&rules.MaxRequests, "max-requests", 0, "")
	f.Float64Var(&rules.MaxSpend, "max-spend", 0, "")
	f.Float64Var(&rules.MaxStepUp, "max-step-up", 0, "")
	f.Float64Var(&rules.MaxStepDown, "max-step-down", 0, "")
	f.DurationVar(&rules.StepInterval, "step-interval", rules.StepInterval, "")
	f.Float64Var(&rules.Setpoint, "setpoint", 0, "")
	f.Float64Var(&rules.Margin, "margin", 0.1, "")
	f.StringSliceVar(&rules.Excluded, "exclude", nil, "")
	f.DurationVar(&rules.IdleTimeout, "idle-timeout", rules.IdleTimeout, "")
	f.DurationVar(&rules.GracePeriod, "grace-period", rules.GracePeriod, "")
	f.DurationVar(&rules.LossGuard, "loss-guard", 0, "")
	f.DurationVar(&rules.BillingPeriod, "billing-period", 0, "")
	f.DurationSliceVar(&rules.ShutdownWindows, "shutdown-windows", nil, "")
	f.DurationVar(&rules.BootTimeout, "boot-timeout", rules.BootTimeout, "")
	f.DurationVar(&rules.PollInterval, "poll-interval", rules.PollInterval, "")
	f.DurationVar(&rules.StaleAfter, "stale-after", rules.StaleAfter, "")
	f.DurationVar(&rules.ListingLag, "listing-lag", 0, "")
	f.StringArrayVar(&r.pool.Args, "args", nil, "")
}

// deriveDefaults sets the rules whose defaults depend on other rules.
func (r *reader) deriveDefaults() {
	rules := &r.pool.Rules
	if !r.flags.Changed("loss-guard") {
		rules.LossGuard = rules.GracePeriod
	}
	if !r.flags.Changed("max-nodes") {
		rules.MaxNodes = max(rules.MaxNodes, rules.MinNodes)
	}
	if !r.flags.Changed("stale-after") {
		rules.StaleAfter = max(rules.StaleAfter, 2*rules.PollInterval)
	}
}

func (r *reader) size(of yamlfile.Entry) provider.Size {
	var size provider.Size
	var memory, disk, gpuMemory setting.Size
	f := setting.NewSet()
	f.StringVar(&size.Name, "name", "", "")
	threads, cpus, gpus := f.Uint16("threads", 0, ""), f.Uint16("cpus", 0, ""), f.Uint8("gpus", 0, "")
	f.Var(&memory, "memory", "")
	f.Var(&disk, "disk", "")
	f.Var(&gpuMemory, "gpu-memory", "")
	f.Float64Var(&size.Weight, "weight", 1, "")
	f.Float64Var(&size.Price, "price", 0, "")
	r.file.Apply(r.file.Settings(of), f)
	size.Threads, size.CPUs, size.GPUs = int(*threads), int(*cpus), int(*gpus)
	size.Memory, size.Disk, size.GPUMemory = int64(memory), int64(disk), int64(gpuMemory)
	if !f.Changed("threads") && size.CPUs+size.GPUs > 0 {
		size.Threads = setting.DefaultThreads(size.CPUs)
	}
	if size.Threads > setting.MaxThreads || (f.Changed("threads") && !size.Declared()) {
		r.file.Fault(of, "threads (%d) must be from 1 to %d, or 0 for a size with gpus", size.Threads, setting.MaxThreads)
	}
	for _, bytes := range []setting.Size{memory, disk, gpuMemory} {
		if bytes != 0 && (bytes < 1<<20 || bytes > 1<<50) {
			r.file.Fault(of, "%d bytes is not the size of a machine's memory or disk; a size reads like 16GiB", bytes)
		}
	}
	return size
}
