package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/hotpin/hotpin/internal/base/textfile"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/config/yamlfile"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
	"github.com/hotpin/hotpin/monitor/provider/command"
	"github.com/hotpin/hotpin/monitor/provider/docker"
	"github.com/hotpin/hotpin/monitor/provider/kubernetes"
)

// poolConfig is a pool as a file declares it, with the settings of whichever provider it has.
type poolConfig struct {
	nodepool.Pool
	Args       []string
	Docker     docker.Config
	Kubernetes kubernetes.Config
	Command    command.Config
}

// poolReader reads one pool. Its settings are flags, so that they are checked as all others are.
type poolReader struct {
	*yamlfile.File
	poolConfig
	flags    *pflag.FlagSet
	template string
	// simulating says that nothing which it names is going to be run.
	simulating bool
}

func readPools(file *yamlfile.File, of yamlfile.Entry, simulating bool) (pools []poolConfig) {
	for _, item := range file.Items(of) {
		r := &poolReader{File: file, simulating: simulating, poolConfig: poolConfig{Pool: nodepool.Defaults()}, flags: setting.NewSet()}
		if r.read(item); slices.ContainsFunc(pools, func(p poolConfig) bool { return p.Name == r.Name }) {
			file.Fault(item, "two pools are named %s; give one another name", r.Name)
		}
		pools = append(pools, r.poolConfig)
	}
	return pools
}

func (r *poolReader) read(pool yamlfile.Entry) {
	before, settings := len(r.Faults), r.Settings(pool)
	r.declareRules()
	sizes, hasSizes := yamlfile.Extract(&settings, "sizes")
	if i := slices.IndexFunc(settings, func(e yamlfile.Entry) bool { return e.Key == "provider" }); i >= 0 {
		r.Provider = strings.ToLower(settings[i].Value.Value)
	}
	kind, finish := r.Provider, r.declareProvider()
	if finish == nil {
		r.Fault(pool, "provider (%q) must be process, docker, kubernetes or command", r.Provider)
		return
	}
	r.Apply(settings, r.flags, "sizes")
	if r.Provider = kind; hasSizes {
		r.Sizes = nil
		for _, size := range r.Items(sizes) {
			r.Sizes = append(r.Sizes, r.size(size))
		}
	}
	if len(r.Faults) > before { // The rest would only follow from those.
		return
	}
	r.deriveDefaults()
	for _, limit := range []string{"max-pending", "max-requests", "max-spend", "max-step-up", "max-step-down"} {
		if flag := r.flags.Lookup(limit); flag.Changed && (flag.Value.String() == "0" || flag.Value.String() == "+Inf") {
			r.Fault(pool, "%s is %s; leave it out for no limit, or set max_nodes to 0 for no nodes", setting.Key(flag), flag.Value)
		}
	}
	for _, fault := range append(r.Pool.Faults(), finish()...) {
		r.Fault(pool, "%s", fault)
	}
}

func (r *poolReader) declareRules() {
	f := r.flags
	f.StringVar(&r.Name, "name", "", "")
	f.StringVar(&r.Provider, "provider", "", "")
	f.IntVar(&r.MinNodes, "min-nodes", 0, "")
	f.IntVar(&r.MaxNodes, "max-nodes", r.MaxNodes, "")
	f.IntVar(&r.MaxPending, "max-pending", 0, "")
	f.IntVar(&r.MaxRequests, "max-requests", 0, "")
	f.Float64Var(&r.MaxSpend, "max-spend", 0, "")
	f.Float64Var(&r.MaxStepUp, "max-step-up", 0, "")
	f.Float64Var(&r.MaxStepDown, "max-step-down", 0, "")
	f.DurationVar(&r.StepInterval, "step-interval", r.StepInterval, "")
	f.Float64Var(&r.Setpoint, "setpoint", 0, "")
	f.Float64Var(&r.Margin, "margin", 0.1, "")
	f.StringSliceVar(&r.Excluded, "exclude", nil, "")
	f.DurationVar(&r.IdleTimeout, "idle-timeout", r.IdleTimeout, "")
	f.DurationVar(&r.GracePeriod, "grace-period", r.GracePeriod, "")
	f.DurationVar(&r.LossGuard, "loss-guard", 0, "")
	f.DurationVar(&r.BillingPeriod, "billing-period", 0, "")
	f.DurationSliceVar(&r.ShutdownWindows, "shutdown-windows", nil, "")
	f.DurationVar(&r.BootTimeout, "boot-timeout", r.BootTimeout, "")
	f.DurationVar(&r.PollInterval, "poll-interval", r.PollInterval, "")
	f.DurationVar(&r.StaleAfter, "stale-after", r.StaleAfter, "")
	f.DurationVar(&r.ListingLag, "listing-lag", 0, "")
	f.StringArrayVar(&r.Args, "args", nil, "")
}

func (r *poolReader) deriveDefaults() {
	if !r.flags.Changed("loss-guard") {
		r.LossGuard = r.GracePeriod
	}
	if !r.flags.Changed("max-nodes") {
		r.MaxNodes = max(r.MaxNodes, r.MinNodes)
	}
	if !r.flags.Changed("stale-after") {
		r.StaleAfter = max(r.StaleAfter, 2*r.PollInterval)
	}
}

// declareProvider adds the provider's own settings, and returns what checks them, or nil for a provider that there is not.
func (r *poolReader) declareProvider() (finish func() (faults []string)) {
	f := r.flags
	switch r.Provider {
	case "process":
		r.Dedicates = true
		return func() []string { return nil }
	case "docker":
		f.StringVar(&r.Docker.Image, "image", "hotpin", "")
		f.StringVar(&r.Docker.Host, "host", "", "")
		f.StringVar(&r.Docker.Network, "network", "", "")
		f.StringArrayVar(&r.Docker.Env, "env", nil, "")
		f.StringArrayVar(&r.Docker.Volumes, "volumes", nil, "")
		return r.finishDocker
	case "kubernetes":
		f.StringVar(&r.Kubernetes.Image, "image", "", "")
		f.StringVar(&r.Kubernetes.Namespace, "namespace", "", "")
		f.StringVar(&r.Kubernetes.Kubeconfig, "kubeconfig", "", "")
		f.StringVar(&r.Kubernetes.TokenSecret, "token-secret", "hotpin", "")
		f.StringVar(&r.template, "pod-template", "", "")
		f.BoolVar(&r.Dedicates, "dedicates", false, "")
		return r.finishKubernetes
	case "command":
		r.Dedicates, r.PollInterval, r.ListingLag = true, 30*time.Second, 3*time.Second // A cloud limits how often it is asked.
		f.StringArrayVar(&r.Command.Create, "create", nil, "")
		f.StringArrayVar(&r.Command.List, "list", nil, "")
		f.StringArrayVar(&r.Command.Delete, "delete", nil, "")
		return r.finishCommand
	}
	return nil
}

// finishDocker does what Docker's own CLI would, and its API does not.
func (r *poolReader) finishDocker() (faults []string) {
	for i, volume := range r.Docker.Volumes {
		if source, rest, _ := strings.Cut(volume, ":"); strings.HasPrefix(source, ".") {
			r.Docker.Volumes[i] = r.Locate(source) + ":" + rest
		}
	}
	for i, entry := range r.Docker.Env {
		if value, set := os.LookupEnv(entry); set {
			r.Docker.Env[i] = entry + "=" + value
		}
	}
	if r.MaxNodes > 1 && slices.ContainsFunc(r.Sizes, func(s provider.Size) bool { return s.GPUs > 0 }) {
		faults = append(faults, "Docker would give every container the same GPUs; set max_nodes to 1, or use the process provider")
	}
	return faults
}

func (r *poolReader) finishKubernetes() (faults []string) {
	k := &r.Kubernetes
	if k.Kubeconfig = r.Locate(k.Kubeconfig); r.template != "" {
		text, err := textfile.Read(r.Locate(r.template))
		if err = cmp.Or(err, kubeyaml.UnmarshalStrict(text, &k.Template)); err != nil {
			return []string{fmt.Sprintf("pod_template must be a file with a pod's `metadata` and `spec`: %v", err)}
		}
	}
	if containers := k.Template.Spec.Containers; k.Image == "" && (len(containers) == 0 || containers[0].Image == "") {
		faults = append(faults, "it needs an `image` that has hotpin as its entry point")
	}
	return faults
}

func (r *poolReader) finishCommand() (faults []string) {
	r.Command.Dir = r.Locate(".")
	for i, program := range [][]string{r.Command.Create, r.Command.List, r.Command.Delete} {
		key := [...]string{"create", "list", "delete"}[i]
		if len(program) == 0 {
			faults = append(faults, fmt.Sprintf("it needs `%s`, a program and its arguments, such as [./cloud, %[1]s]", key))
			continue
		}
		if strings.Contains(program[0], "/") {
			program[0] = r.Locate(program[0])
		}
		if _, err := exec.LookPath(program[0]); err != nil && !r.simulating {
			faults = append(faults, fmt.Sprintf("%s cannot be run (%v); no shell reads it, so write a program and its arguments as a list", key, err))
		}
	}
	return faults
}

func (r *poolReader) size(of yamlfile.Entry) provider.Size {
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
	r.Apply(r.Settings(of), f)
	size.Threads, size.CPUs, size.GPUs = int(*threads), int(*cpus), int(*gpus)
	size.Memory, size.Disk, size.GPUMemory = int64(memory), int64(disk), int64(gpuMemory)
	if !f.Changed("threads") && size.CPUs+size.GPUs > 0 {
		size.Threads = min(threadsPerCPU*max(1, size.CPUs), maxThreads)
	}
	if size.Threads > maxThreads || (f.Changed("threads") && !size.Declared()) {
		r.Fault(of, "threads (%d) must be from 1 to %d, or 0 for a size with gpus", size.Threads, maxThreads)
	}
	for _, bytes := range []setting.Size{memory, disk, gpuMemory} {
		if bytes != 0 && (bytes < 1<<20 || bytes > 1<<50) {
			r.Fault(of, "%d bytes is not the size of a machine's memory or disk; a size reads like 16GiB", bytes)
		}
	}
	return size
}
