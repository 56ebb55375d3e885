package config

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/cpu/allocate/remote"
	"github.com/hotpin/hotpin/executor/cpu/forecast/prediction"
	"github.com/hotpin/hotpin/internal/base/textfile"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cli/config/https"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
)

// minInterval keeps an executor's periodic work from being all that it does.
const minInterval = 100 * time.Millisecond

// Allocators are the CPU allocators that run in this process, by name.
var Allocators = map[string]allocate.Allocator{"greedy": allocate.Greedy{}, "optimal": allocate.Optimal{Budget: allocate.DefaultBudget}}

// CPU says how an executor dedicates, shares and lends CPUs.
type CPU struct {
	dedicate, sharing                           string
	allocator, allocatorURL                     string
	rebalance, reconcile, lendWindow            time.Duration
	predictionURL                               string
	predictionCert, predictionKey, predictionCA string
}

var cpuFlags = []string{
	"dedicate", "sharing", "allocator", "allocator-url", "rebalance-interval", "reconcile-interval", "lend-window",
	"prediction-url", "prediction-cert", "prediction-key", "prediction-ca",
}

func (s *CPU) declare(flags *pflag.FlagSet) {
	flags.StringVar(&s.dedicate, "dedicate", "all", "the `CPUs` that replicas may have to themselves: all, none, cpuset, or a list such as 2-7")
	var sharings []string
	for _, sharing := range allocate.SharingRules {
		sharings = append(sharings, string(sharing))
	}
	setting.Choice(flags, &s.sharing, "sharing", "the `rule` for which CPUs other replicas share", sharings...)
	setting.Choice(flags, &s.allocator, "allocator", "the `method` that chooses dedicated CPUs", "greedy", "optimal", "remote")
	flags.StringVar(&s.allocatorURL, "allocator-url", "", "the `URL` of the remote allocator")
	flags.DurationVar(&s.rebalance, "rebalance-interval", time.Minute, "how often the allocator may move replicas; 0 is never")
	flags.DurationVar(&s.reconcile, "reconcile-interval", 10*time.Second, "how often drifted affinity is repaired; 0 is never")
	flags.DurationVar(&s.lendWindow, "lend-window", 0, "lend idle dedicated CPUs to opportunistic functions for this long at a time (default never)")
	flags.StringVar(&s.predictionURL, "prediction-url", "", "an https `URL` whose forecasts outrank those that are learned")
	flags.StringVar(&s.predictionCert, "prediction-cert", "", "the PEM `file` of the certificate to present there")
	flags.StringVar(&s.predictionKey, "prediction-key", "", "the PEM `file` of that certificate's key")
	flags.StringVar(&s.predictionCA, "prediction-ca", "", "the PEM `file` of the authority that signed the service's (default the system's)")
}

func (s *CPU) check() error {
	var f setting.Faults
	_, badList := s.Dedicable()
	_, badService := s.Predictions()
	f.Require((s.allocator == "remote") == (s.allocatorURL != ""), "--allocator remote and --allocator-url go together; give both, or neither")
	f.Require(s.allocatorURL == "" || setting.IsURL(s.allocatorURL, "http", "https"), "--allocator-url must be like http://127.0.0.1:7479")
	f.Require(s.rebalance == 0 || s.rebalance >= minInterval, "--rebalance-interval (%s) must be 0, or at least %s", s.rebalance, minInterval)
	f.Require(s.reconcile == 0 || s.reconcile >= minInterval, "--reconcile-interval (%s) must be 0, or at least %s", s.reconcile, minInterval)
	f.Require(s.lendWindow == 0 || s.lendWindow >= time.Second, "--lend-window (%s) must be 0, or at least 1s", s.lendWindow)
	return f.Err(badList, badService)
}

// Dedicable returns the CPUs that replicas may have to themselves.
func (s *CPU) Dedicable() (cpuset.CPUSet, error) {
	allowed := Limits().Allowed
	switch s.dedicate {
	case "all":
		return allowed, nil
	case "none":
		return cpuset.New(), nil
	case "cpuset": // A container that may run anywhere cannot know what its neighbours have dedicated.
		if !Limits().Narrowed {
			return cpuset.New(), nil
		}
		return allowed, nil
	}
	listed, err := topology.ParseList(s.dedicate)
	if err != nil {
		return listed, fmt.Errorf("--dedicate must be all, none, cpuset or a list, and %w", err)
	} else if !listed.IsSubsetOf(allowed) {
		return listed, fmt.Errorf("--dedicate names CPUs %s, and hotpin may use only %s; see `hotpin topology`", listed.Difference(allowed), allowed)
	}
	return listed, nil
}

// Predictions returns the service that forecasts CPU usage, or nil if none is set.
func (s *CPU) Predictions() (*prediction.Service, error) {
	if s.predictionURL+s.predictionCert+s.predictionKey+s.predictionCA == "" {
		return nil, nil
	} else if !setting.IsURL(s.predictionURL, "https") || s.predictionCert == "" || s.predictionKey == "" {
		return nil, fmt.Errorf("--prediction-url (%s) must be an https URL, and needs --prediction-cert and --prediction-key", s.predictionURL)
	}
	config, err := https.LoadKeyPair("--prediction", s.predictionCert, s.predictionKey)
	if err != nil {
		return nil, err
	}
	if s.predictionCA != "" {
		authority, err := textfile.Read(s.predictionCA)
		if config.RootCAs = x509.NewCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM(authority) {
			return nil, fmt.Errorf("--prediction-ca must be a PEM file of certificates: %w", cmp.Or(err, fmt.Errorf("%s has none", s.predictionCA)))
		}
	}
	return prediction.New(s.predictionURL, config), nil
}

// Manager returns the settings of an executor's CPU manager. The settings must have been checked.
// An executor that shares its machine passes the number of CPUs that are its own as share, and any other passes zero.
func (s *CPU) Manager(dir home.Dir, token string, share int) (settings cpu.Settings, err error) {
	settings = cpu.Settings{
		Allocator:         Allocators[s.allocator],
		AllocatorName:     s.allocator,
		Sharing:           allocate.SharingRule(s.sharing),
		RebalanceInterval: s.rebalance,
		ReconcileInterval: s.reconcile,
		LendWindow:        s.lendWindow,
		LockFile:          dir.CPULocks(),
	}
	if s.allocatorURL != "" {
		settings.Allocator = remote.New(s.allocatorURL, home.AllocatorToken(token))
	}
	settings.Dedicable, _ = s.Dedicable()
	settings.MaxDedicated = settings.Dedicable.Size()
	if share > 0 && s.dedicate == "all" {
		settings.MaxDedicated = share - 1
	}
	settings.Machine, err = topology.Here.Read()
	return settings, err
}
