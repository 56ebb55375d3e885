package pools

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	kubeyaml "sigs.k8s.io/yaml"

	"github.com/hotpin/hotpin/internal/base/textfile"
	"github.com/hotpin/hotpin/internal/cli/config/https"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/monitor/provider"
	"github.com/hotpin/hotpin/monitor/provider/command"
	"github.com/hotpin/hotpin/monitor/provider/docker"
	"github.com/hotpin/hotpin/monitor/provider/kubernetes"
	"github.com/hotpin/hotpin/monitor/provider/process"
)

// factory is all that the CLI knows of one kind of provider.
type factory struct {
	name string
	// local is true if the provider's executors share this machine's CPUs, GPUs and files.
	local bool
	// declare adds the provider's own settings and defaults to a reader.
	// It returns the function that completes and checks them once the file's values have been applied.
	declare func(r *reader) (finish func() (faults []string))
	// check adds the reasons why a pool cannot work on a network. It may be nil.
	check func(p *Pool, network Network, faults *setting.Faults)
	// open makes the provider. It gets a copy of the pool, whose rules it may complete.
	open func(p *Pool, executor provider.Executor, host Host) (provider.Provider, error)
}

var factories = []factory{
	{name: "process", declare: declareProcess, open: openProcess, local: true},
	{name: "docker", declare: declareDocker, open: openDocker, check: checkDocker},
	{name: "kubernetes", declare: declareKubernetes, open: openKubernetes, check: checkKubernetes},
	{name: "command", declare: declareCommand, open: openCommand},
}

// factoryNamed returns nil if no provider has that name.
func factoryNamed(name string) *factory {
	if i := slices.IndexFunc(factories, func(f factory) bool { return f.name == name }); i >= 0 {
		return &factories[i]
	}
	return nil
}

func factoryNames() (names []string) {
	for _, f := range factories {
		names = append(names, f.name)
	}
	return names
}

func declareProcess(r *reader) func() []string {
	r.pool.Rules.DedicatesCPUs = true
	return func() []string { return nil }
}

// openProcess gives the machine's memory to each size that declares none.
func openProcess(p *Pool, executor provider.Executor, host Host) (provider.Provider, error) {
	sizes := slices.Clone(p.Rules.Sizes)
	for i := range sizes {
		sizes[i].Memory = cmp.Or(sizes[i].Memory, host.Limits.Memory)
	}
	p.Rules.Sizes = sizes
	binary, err := os.Executable()
	return &process.Provider{Executor: executor, Binary: binary, Home: host.Home, CPUs: host.Limits.Allowed, GPUs: host.GPUs}, err
}

func declareDocker(r *reader) func() []string {
	d := &r.pool.Docker
	r.flags.StringVar(&d.Image, "image", "hotpin", "")
	r.flags.StringVar(&d.Host, "host", "", "")
	r.flags.StringVar(&d.Network, "network", "", "")
	r.flags.StringArrayVar(&d.Env, "env", nil, "")
	r.flags.StringArrayVar(&d.Volumes, "volumes", nil, "")
	return func() (faults []string) {
		// Docker's own CLI resolves relative volumes and bare variable names, but its API does not.
		for i, volume := range d.Volumes {
			if source, rest, _ := strings.Cut(volume, ":"); strings.HasPrefix(source, ".") {
				d.Volumes[i] = r.file.Locate(source) + ":" + rest
			}
		}
		for i, entry := range d.Env {
			if value, set := os.LookupEnv(entry); set {
				d.Env[i] = entry + "=" + value
			}
		}
		if r.pool.Rules.MaxNodes > 1 && r.pool.wantsGPUs() {
			faults = append(faults, "Docker would give every container the same GPUs; set max_nodes to 1, or use the process provider")
		}
		return faults
	}
}

func checkDocker(p *Pool, network Network, faults *setting.Faults) {
	// Each request for a container holds the token.
	faults.Require(network.AllowPlainHTTP || !https.ExposesTokens(p.Docker.DaemonURL()),
		"the Docker daemon of pool %s is beyond loopback, where plain HTTP would expose the token; set DOCKER_CERT_PATH, %s", p.Rules.Name, https.OrAllowPlain)
	faults.Require(!network.LoopbackOnly || cmp.Or(p.Docker.Network, "host") == "host",
		"on the network %s, the containers of pool %s could not reach a cluster on loopback; add --bind, or leave network out", p.Docker.Network, p.Rules.Name)
}

func openDocker(p *Pool, executor provider.Executor, _ Host) (provider.Provider, error) {
	return docker.New(p.Docker, executor)
}

func declareKubernetes(r *reader) func() []string {
	k := &r.pool.Kubernetes
	r.flags.StringVar(&k.Image, "image", "", "")
	r.flags.StringVar(&k.Namespace, "namespace", "", "")
	r.flags.StringVar(&k.Kubeconfig, "kubeconfig", "", "")
	r.flags.StringVar(&k.TokenSecret, "token-secret", "hotpin", "")
	template := r.flags.String("pod-template", "", "")
	r.flags.BoolVar(&r.pool.Rules.DedicatesCPUs, "dedicates", false, "")
	return func() (faults []string) {
		k.Kubeconfig = r.file.Locate(k.Kubeconfig)
		if *template != "" {
			text, err := textfile.Read(r.file.Locate(*template))
			if err = cmp.Or(err, kubeyaml.UnmarshalStrict(text, &k.Template)); err != nil {
				return []string{fmt.Sprintf("pod_template must be a file with a pod's `metadata` and `spec`: %v", err)}
			}
		}
		if containers := k.Template.Spec.Containers; k.Image == "" && (len(containers) == 0 || containers[0].Image == "") {
			faults = append(faults, "it needs an `image` that has hotpin as its entry point")
		}
		return faults
	}
}

func checkKubernetes(p *Pool, network Network, faults *setting.Faults) {
	faults.Require(!network.LoopbackOnly, "the pods of pool %s could not reach a cluster on loopback; add --bind 0.0.0.0", p.Rules.Name)
}

func openKubernetes(p *Pool, executor provider.Executor, _ Host) (provider.Provider, error) {
	return kubernetes.New(p.Kubernetes, executor)
}

func declareCommand(r *reader) func() []string {
	c, rules := &r.pool.Command, &r.pool.Rules
	rules.DedicatesCPUs = true
	rules.PollInterval, rules.ListingLag = 30*time.Second, 3*time.Second // A cloud limits how often it may be asked.
	r.flags.StringArrayVar(&c.Create, "create", nil, "")
	r.flags.StringArrayVar(&c.List, "list", nil, "")
	r.flags.StringArrayVar(&c.Delete, "delete", nil, "")
	return func() []string {
		c.Dir = r.file.Locate(".")
		return slices.Concat(r.locateProgram("create", c.Create), r.locateProgram("list", c.List), r.locateProgram("delete", c.Delete))
	}
}

// locateProgram resolves the path of the program that key names against the file's folder, and checks that the program can be run.
func (r *reader) locateProgram(key string, program []string) (faults []string) {
	if len(program) == 0 {
		return []string{fmt.Sprintf("it needs `%s`, a program and its arguments, such as [./cloud, %[1]s]", key)}
	}
	if strings.Contains(program[0], "/") {
		program[0] = r.file.Locate(program[0])
	}
	if _, err := exec.LookPath(program[0]); err != nil && r.purpose == ToRun {
		return []string{fmt.Sprintf("%s cannot be run (%v); no shell reads it, so write a program and its arguments as a list", key, err)}
	}
	return nil
}

func openCommand(p *Pool, executor provider.Executor, host Host) (provider.Provider, error) {
	env := []string{"HOTPIN_HOME=" + string(host.Home), variable + "=", "NOTIFY_SOCKET=", reaper.IndependentMarker}
	return &command.Provider{Programs: p.Command, Executor: executor, Env: env}, nil
}
