package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/host/topology"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

const (
	defaultPort   = 7470
	threadsPerCPU = 8
	maxThreads    = 4096
	maxPrice      = 100_000
)

// settings are what `up` and the members share, so that each has one name, default and check.
type settings struct {
	drainTimeout     time.Duration
	heartbeatTimeout time.Duration
	maxPayload       setting.Size
	objectCache      setting.Size
	threads          int
	gpus             []string
	policy           string
	latePrice        float64
	otlpEndpoint     string
	httpSettings
	coreSettings
	logSettings
	shared *pflag.FlagSet // The flags of all of the above.
}

// callSettingNames are read by both of the tiers that calls pass through.
var callSettingNames = []string{"drain-timeout", "max-payload"}

// tierSettings names the settings that each tier reads.
var tierSettings = map[pb.Tier][]string{
	pb.Monitor:   slices.Concat([]string{"heartbeat-timeout", "policy", "late-price", allowPlainHTTP}, logSettingNames),
	pb.Scheduler: slices.Concat([]string{"tls-cert", "tls-key", allowPlainHTTP, "otlp-endpoint"}, callSettingNames, logSettingNames),
	pb.Executor:  slices.Concat([]string{"threads", "gpus", "object-cache", allowPlainHTTP}, callSettingNames, coreSettingNames, logSettingNames),
	pb.Storage:   logSettingNames,
}

// limits is read once, before a member can narrow its own affinity.
var limits = sync.OnceValue(topology.Here.Limits)

func usableCPUs() int { return max(1, limits().Usable) }

func (s *settings) flags() *pflag.FlagSet {
	flags := setting.NewSet()
	flags.IntVar(&s.threads, "threads", min(threadsPerCPU*usableCPUs(), maxThreads), "CPU threads of an executor, each holding one replica (default 8 for each usable CPU)")
	flags.Lookup("threads").DefValue = "0" // Which help does not show.
	flags.StringSliceVar(&s.gpus, "gpus", nil, "the GPUs to offer, as a `list` like CUDA_VISIBLE_DEVICES, or none (default $CUDA_VISIBLE_DEVICES, or all that nvidia-smi lists)")
	s.maxPayload = 256 << 20
	flags.Var(&s.maxPayload, "max-payload", "the most that a call's arguments, a result or a bundle may be, up to 1GiB")
	s.objectCache = 1 << 30
	flags.Var(&s.objectCache, "object-cache", "the memory that each executor may fill with stored values and large results")
	setting.Choice(flags, &s.policy, "policy", "the `rule` that decides how many replicas", policy.Names...)
	priceFlag(flags, &s.latePrice)
	flags.DurationVar(&s.heartbeatTimeout, "heartbeat-timeout", 3*time.Second, "how long a member may be silent before it is declared lost; at least 1s")
	flags.DurationVar(&s.drainTimeout, "drain-timeout", 30*time.Second, "how long calls get to end at a stop")
	s.httpSettings.declare(flags)
	flags.StringVar(&s.otlpEndpoint, "otlp-endpoint", "",
		"send OpenTelemetry spans to this OTLP/HTTP collector, such as http://localhost:4318 (default $OTEL_EXPORTER_OTLP_ENDPOINT, or none)")
	s.coreSettings.declare(flags)
	s.logSettings.declare(flags)
	s.shared = flags
	return flags
}

// faults collects what is wrong with a command line, to report it all together.
type faults []error

func (f *faults) require(ok bool, format string, args ...any) {
	if !ok {
		*f = append(*f, fmt.Errorf(format, args...))
	}
}

func priceFlag(flags *pflag.FlagSet, price *float64) {
	flags.Float64Var(price, "late-price", policy.DefaultPrice, "the replica-`seconds` that it is worth paying to keep one call from being late")
}

func (f *faults) requirePrice(price float64) {
	f.require(price > 0 && price <= maxPrice, "--late-price (%g) must be above 0, and at most %d", price, maxPrice)
}

func (s *settings) check() error {
	f := faults{setting.CheckChoices(s.shared)}
	f = append(f, s.faults()...)
	f.require(s.threads >= 0 && s.threads <= maxThreads, "--threads (%d) must be from 0 to %d", s.threads, maxThreads)
	if slices.Equal(s.gpus, []string{"none"}) {
		s.gpus = []string{}
	} else if slices.Equal(s.gpus, []string{"all"}) {
		s.gpus = nil
	}
	for i, gpu := range s.gpus {
		s.gpus[i] = strings.TrimSpace(gpu)
		f.require(s.gpus[i] != "" && !slices.Contains(s.gpus[:i], s.gpus[i]), "--gpus must name each device once, such as 0,1, and %q is empty or repeated", gpu)
	}
	f.require(s.maxPayload >= 1<<10 && s.maxPayload <= transport.MaxPayload, "--max-payload (%s) must be from 1KiB to 1GiB", &s.maxPayload)
	f.require(s.heartbeatTimeout >= 2*member.ReportInterval,
		"--heartbeat-timeout (%s) must be at least %s, twice the time between reports", s.heartbeatTimeout, 2*member.ReportInterval)
	f.require(s.objectCache <= math.MaxInt, "--object-cache (%s) is more than any machine has", &s.objectCache)
	f.require(s.drainTimeout >= 0, "--drain-timeout (%s) must not be negative", s.drainTimeout)
	f.require(s.otlpEndpoint == "" || isURL(s.otlpEndpoint, "http", "https"), "--otlp-endpoint must be an http or https URL, such as http://localhost:4318")
	f.require(s.allowPlain || !exposesTokens(s.allocatorURL),
		"--allocator-url is beyond loopback, where plain HTTP would expose the allocator's token; use https://, %s", orAllowPlainHTTP)
	f.requirePrice(s.latePrice)
	_, err := s.loadTLS()
	return errors.Join(append(f, err)...)
}

// storeFlag declares --store, and returns the function that says where the store is.
func storeFlag(flags *pflag.FlagSet) func(home.Dir) string {
	store := flags.String("store", "", "a file, or a redis:// or rediss:// `URL` (default store.db in $HOTPIN_HOME)")
	return func(dir home.Dir) string { return cmp.Or(*store, dir.Store()) }
}
