package config

import (
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cli/config/https"
	"github.com/hotpin/hotpin/internal/cli/config/pools"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

const (
	defaultPort  = 7470
	maxLatePrice = 100_000
)

// Limits returns the CPUs and memory that this process may use. They are read once, before a member can narrow its own affinity.
var Limits = sync.OnceValue(topology.Here.Limits)

// Shared is the settings that `up` and the members have in common, so that each has one name, default and check.
type Shared struct {
	DrainTimeout     time.Duration
	HeartbeatTimeout time.Duration
	// MaxPayload and ObjectCache are zero unless they were set. [Member.Sizes] has their defaults.
	MaxPayload, ObjectCache setting.Size
	// FileCache is zero if it follows the disk.
	FileCache setting.Size
	Threads   int
	// GPUs is nil for all the GPUs that are found, and empty for none.
	GPUs         []string
	Policy       string
	LatePrice    float64
	OTLPEndpoint string
	HTTPS        https.Settings
	CPU          CPU
	Log          Log

	flags *pflag.FlagSet
}

// callFlags are read by both of the tiers that calls pass through.
var callFlags = []string{"drain-timeout", "max-payload"}

// tierFlags names the shared settings that each tier reads.
var tierFlags = map[pb.Tier][]string{
	pb.Monitor:   slices.Concat([]string{"heartbeat-timeout", "policy", "late-price", https.AllowPlain}, logFlags),
	pb.Scheduler: slices.Concat([]string{"tls-cert", "tls-key", https.AllowPlain, "otlp-endpoint"}, callFlags, logFlags),
	pb.Executor:  slices.Concat([]string{"threads", "gpus", "object-cache", "file-cache", https.AllowPlain}, callFlags, cpuFlags, logFlags),
	pb.Storage:   logFlags,
}

// passToPools gives the pools' executors the shared settings that flags has values for.
// The settings about this machine's CPUs and files go only to executors that run on it.
func passToPools(flags *pflag.FlagSet, set pools.Set) {
	set.PrependArgs(
		setting.Arguments(flags, slices.Concat([]string{"object-cache", "file-cache"}, callFlags, logFlags)...),
		setting.Arguments(flags, slices.Concat(cpuFlags, []string{https.AllowPlain})...),
	)
}

// declare sets the defaults, and returns a flag for each setting.
func (s *Shared) declare() *pflag.FlagSet {
	flags := setting.NewSet()
	flags.IntVar(&s.Threads, "threads", setting.DefaultThreads(Limits().Usable), "CPU threads of an executor, each holding one replica (default 8 for each usable CPU)")
	flags.Lookup("threads").DefValue = "0" // Help does not show a default of 0.
	flags.StringSliceVar(&s.GPUs, "gpus", nil, "the GPUs to offer, as a `list` like CUDA_VISIBLE_DEVICES, or none (default $CUDA_VISIBLE_DEVICES, or all that nvidia-smi lists)")
	flags.Var(&s.MaxPayload, "max-payload", "the most that a call's arguments, a result or a stored value may be (default half of an executor's memory for a result, and 256MiB for an HTTP body)")
	flags.Var(&s.ObjectCache, "object-cache", "the memory that each executor may fill with stored values and large results (default a quarter of its memory)")
	flags.Var(&s.FileCache, "file-cache", "the disk that each executor may fill with bundles' files, unless more are in use (default a quarter of the free space)")
	setting.Choice(flags, &s.Policy, "policy", "the `rule` that decides how many replicas", policy.Names...)
	DeclareLatePrice(flags, &s.LatePrice)
	flags.DurationVar(&s.HeartbeatTimeout, "heartbeat-timeout", 3*time.Second, "how long a member may be silent before it is declared lost; at least 1s")
	flags.DurationVar(&s.DrainTimeout, "drain-timeout", 30*time.Second, "how long calls get to end at a stop")
	s.HTTPS.Declare(flags)
	flags.StringVar(&s.OTLPEndpoint, "otlp-endpoint", "",
		"send OpenTelemetry spans to this OTLP/HTTP collector, such as http://localhost:4318 (default $OTEL_EXPORTER_OTLP_ENDPOINT, or none)")
	s.CPU.declare(flags)
	s.Log.declare(flags)
	s.flags = flags
	return flags
}

// check reports every fault of the settings. It also replaces the words "all" and "none" in GPUs.
func (s *Shared) check() error {
	f := setting.Faults{setting.CheckChoices(s.flags)}
	f = append(f, s.CPU.check())
	f.Require(s.Threads >= 0 && s.Threads <= setting.MaxThreads, "--threads (%d) must be from 0 to %d", s.Threads, setting.MaxThreads)
	if slices.Equal(s.GPUs, []string{"none"}) {
		s.GPUs = []string{}
	} else if slices.Equal(s.GPUs, []string{"all"}) {
		s.GPUs = nil
	}
	for i, gpu := range s.GPUs {
		s.GPUs[i] = strings.TrimSpace(gpu)
		f.Require(s.GPUs[i] != "" && !slices.Contains(s.GPUs[:i], s.GPUs[i]), "--gpus must name each device once, such as 0,1, and %q is empty or repeated", gpu)
	}
	f.Require(!s.flags.Changed("max-payload") || s.MaxPayload >= 1<<10 && s.MaxPayload <= limit.PayloadBytes, "--max-payload (%s) must be from 1KiB to 1TiB", &s.MaxPayload)
	f.Require(s.HeartbeatTimeout >= 2*member.ReportInterval,
		"--heartbeat-timeout (%s) must be at least %s, twice the time between reports", s.HeartbeatTimeout, 2*member.ReportInterval)
	f.Require(s.ObjectCache <= math.MaxInt, "--object-cache (%s) is more than any machine has", &s.ObjectCache)
	f.Require(s.DrainTimeout >= 0, "--drain-timeout (%s) must not be negative", s.DrainTimeout)
	f.Require(s.OTLPEndpoint == "" || setting.IsURL(s.OTLPEndpoint, "http", "https"), "--otlp-endpoint must be an http or https URL, such as http://localhost:4318")
	f.Require(s.HTTPS.AllowPlain || !https.ExposesTokens(s.CPU.allocatorURL),
		"--allocator-url is beyond loopback, where plain HTTP would expose the allocator's token; use https://, %s", https.OrAllowPlain)
	CheckLatePrice(&f, s.LatePrice)
	_, badCertificate := s.HTTPS.TLS()
	return f.Err(badCertificate)
}

// DeclareLatePrice adds --late-price to flags.
func DeclareLatePrice(flags *pflag.FlagSet, price *float64) {
	flags.Float64Var(price, "late-price", policy.DefaultPrice, "the replica-`seconds` that it is worth paying to keep one call from being late")
}

// CheckLatePrice adds a fault if the value of --late-price is out of range.
func CheckLatePrice(f *setting.Faults, price float64) {
	f.Require(price > 0 && price <= maxLatePrice, "--late-price (%g) must be above 0, and at most %d", price, maxLatePrice)
}
