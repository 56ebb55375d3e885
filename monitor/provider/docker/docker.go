// Package docker provides containers, through the Engine API.
package docker

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/hotpin/hotpin/monitor/provider"
)

const (
	// imageHome is HOTPIN_HOME in the image.
	imageHome = "/var/lib/hotpin"
	// workVolume keeps the files that functions write when their container is removed.
	workVolume = "hotpin-work:" + imageHome + "/work"
)

// Config is a pool's settings.
type Config struct {
	// Image has hotpin as its entry point, and must be on the daemon already.
	Image string
	// Host is the daemon's address. If it is empty, DOCKER_HOST and the related variables apply.
	Host         string
	Network      string
	Env, Volumes []string
}

// DaemonURL returns the http:// or https:// URL at which the daemon is reached, or "" if it is reached through a local socket.
func (c Config) DaemonURL() string {
	switch scheme, address, _ := strings.Cut(cmp.Or(c.Host, os.Getenv(client.EnvOverrideHost)), "://"); {
	case scheme == "" || scheme == "unix":
		return ""
	case os.Getenv(client.EnvOverrideCertPath) != "":
		return "https://" + address
	default:
		return "http://" + address
	}
}

// Provider runs an image.
type Provider struct {
	config   Config
	executor provider.Executor
	engine   *client.Client
}

// New does not contact the daemon.
func New(config Config, executor provider.Executor) (*Provider, error) {
	options := []client.Opt{client.FromEnv}
	if config.Host != "" {
		options = append(options, client.WithHost(config.Host))
	}
	if executor.OnLoopback() {
		config.Network = cmp.Or(config.Network, "host")
	}
	if !slices.ContainsFunc(config.Volumes, keepsWork) {
		config.Volumes = append(slices.Clone(config.Volumes), workVolume)
	}
	engine, err := client.New(options...)
	return &Provider{config, executor, engine}, err
}

// keepsWork reports whether a volume, written as for `docker run`, is mounted on the functions' working folders or on the folder above.
func keepsWork(volume string) bool {
	_, target, _ := strings.Cut(volume, ":")
	target, _, _ = strings.Cut(target, ":")
	return slices.Contains([]string{imageHome, imageHome + "/work"}, path.Clean(target))
}

// Create implements [provider.Provider].
func (p *Provider) Create(ctx context.Context, spec provider.Spec) error {
	limits := container.Resources{NanoCPUs: int64(spec.Size.CPUs) * 1e9, Memory: spec.Size.Memory}
	limits.MemorySwap = limits.Memory // MemorySwap counts memory plus swap. By default, Docker allows as much swap as memory.
	if spec.Size.GPUs > 0 {
		limits.DeviceRequests = []container.DeviceRequest{{Count: spec.Size.GPUs, Capabilities: [][]string{{"gpu"}}}}
	}
	_, err := p.engine.ContainerCreate(ctx, client.ContainerCreateOptions{
		Name: spec.Name,
		Config: &container.Config{
			Image:       p.config.Image,
			Cmd:         p.executor.Command(spec),
			Env:         append(slices.Clone(p.config.Env), "HOTPIN_TOKEN="+p.executor.Token),
			Labels:      spec.Tags(),
			StopTimeout: new(provider.StopSeconds),
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}}, // The monitor tracks the executor's health, and the image's check uses another port.
		},
		HostConfig: &container.HostConfig{NetworkMode: container.NetworkMode(p.config.Network), Binds: p.config.Volumes, Resources: limits},
	})
	if errdefs.IsNotFound(err) {
		return fmt.Errorf("%w; hotpin pulls no image, so build or pull %s first", err, p.config.Image)
	} else if err != nil && !errdefs.IsConflict(err) {
		return err
	}
	// An earlier leader may have created the container, and may have started it too.
	found, listErr := p.find(ctx, spec.Labels, spec.Name)
	if found == nil {
		return cmp.Or(listErr, err)
	} else if found.State != container.StateCreated {
		return nil
	}
	_, err = p.engine.ContainerStart(ctx, found.ID, client.ContainerStartOptions{})
	return err
}

// List implements [provider.Provider].
func (p *Provider) List(ctx context.Context, labels provider.Labels) (machines []provider.Machine, err error) {
	all, err := p.containers(ctx, labels)
	for _, c := range all {
		m := provider.Machine{Labels: provider.LabelsOf(c.Labels), Name: nameOf(c), State: provider.Running}
		switch c.State {
		case container.StateCreated:
			m.State = provider.Pending
		case container.StateExited, container.StateDead, container.StateRemoving:
			m.State, m.Detail = provider.Ended, strings.TrimSuffix(c.Status+": "+p.lastLine(ctx, c.ID), ": ")
		}
		machines = append(machines, m)
	}
	return machines, err
}

// lastLine returns the end of a container's log, where an executor that fails to start says why. The log is about to be removed with the container.
func (p *Provider) lastLine(ctx context.Context, id string) string {
	var line bytes.Buffer
	if log, err := p.engine.ContainerLogs(ctx, id, client.ContainerLogsOptions{ShowStderr: true, Tail: "2"}); err == nil {
		defer log.Close()
		_, _ = stdcopy.StdCopy(io.Discard, &line, io.LimitReader(log, 1<<20)) // StdCopy drops a line that is cut short.
	}
	return provider.Excerpt(line.String())
}

// Delete implements [provider.Provider].
func (p *Provider) Delete(ctx context.Context, labels provider.Labels, name string) error {
	found, err := p.find(ctx, labels, name)
	if found != nil {
		_, err = p.engine.ContainerRemove(ctx, found.ID, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	}
	if errdefs.IsNotFound(err) || errdefs.IsConflict(err) { // Somebody else is removing it.
		return nil
	}
	return err
}

func (p *Provider) containers(ctx context.Context, labels provider.Labels) ([]container.Summary, error) {
	filters := client.Filters{}
	for key, value := range labels.Tags() {
		filters.Add("label", key+"="+value)
	}
	list, err := p.engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
	return list.Items, err
}

func (p *Provider) find(ctx context.Context, labels provider.Labels, name string) (*container.Summary, error) {
	all, err := p.containers(ctx, labels)
	if i := slices.IndexFunc(all, func(c container.Summary) bool { return nameOf(c) == name }); i >= 0 {
		return &all[i], nil
	}
	return nil, err
}

// nameOf returns a container's own name. It skips names such as /other/alias, which come from links to the container.
func nameOf(c container.Summary) string {
	for _, name := range c.Names {
		if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
			return name
		}
	}
	return c.ID
}
