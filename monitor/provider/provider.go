// Package provider is what the node manager needs of whatever makes machines.
// Package providertest holds each one to it.
package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hotpin/hotpin/messages/transport"
)

// Provider makes machines that each run one executor. It is safe from any
// goroutine, and keeps no state: another process's may take over at any moment.
type Provider interface {
	// Create asks for a machine, and need not wait for it. Asking again by the same name makes no second one.
	Create(ctx context.Context, spec Spec) error
	// List returns the machines that have both labels, ended ones included until they are deleted.
	List(ctx context.Context, labels Labels) ([]Machine, error)
	// Delete ends the machine of a name if it has both labels. It is no error if there is none.
	Delete(ctx context.Context, labels Labels, name string) error
}

// Labels say whose a machine is.
type Labels struct {
	Cluster string `json:"cluster"`
	Pool    string `json:"pool"`
}

// Tags are the labels as Docker and Kubernetes have them.
func (l Labels) Tags() map[string]string {
	return map[string]string{"hotpin-cluster": l.Cluster, "hotpin-pool": l.Pool}
}

// LabelsOf is the reverse of [Labels.Tags].
func LabelsOf(tags map[string]string) Labels {
	return Labels{tags["hotpin-cluster"], tags["hotpin-pool"]}
}

// Size is a kind of machine. What it does not declare, it is not taken to have.
type Size struct {
	Name      string `json:"name"`
	Threads   int    `json:"threads"`
	CPUs      int    `json:"cpus"`
	Memory    int64  `json:"memory"`
	Disk      int64  `json:"disk"`
	GPUs      int    `json:"gpus"`
	GPUMemory int64  `json:"gpu_memory"`
	// Weight is how much of a pool's capacity it counts for, and Price what it costs an hour.
	Weight float64 `json:"weight"`
	Price  float64 `json:"price"`
}

// Declared reports whether it says what it offers. If not, that is learned from its nodes.
func (s Size) Declared() bool { return s.Threads > 0 || s.GPUs > 0 }

// Spec is a machine to make.
type Spec struct {
	Labels
	Name string `json:"name"`
	Size Size   `json:"size"`
}

// State is how far a machine is in its life.
type State string

// The states.
const (
	// Pending is a machine that is asked for and does not exist yet, such as a pod that cannot be scheduled.
	Pending State = "pending"
	Running State = "running"
	Ended   State = "ended"
)

// Machine is one that a provider lists.
type Machine struct {
	Labels
	Name  string `json:"name"`
	State State  `json:"state"`
	// Detail says why it is pending or has ended, if the provider knows.
	Detail string `json:"detail"`
}

// Excerpt is the end of some output, on one line and fit for a message of the protocol.
func Excerpt(output string) string {
	const most = 300
	text := strings.Join(strings.Fields(output), " ")
	return strings.ToValidUTF8(text[max(0, len(text)-most):], "?")
}

// StopSeconds is longer than an executor's drain-timeout, so that when its machine is stopped calls are ended by hotpin, with a reason.
const StopSeconds = 35

// Executor is how a machine's executor joins the cluster.
type Executor struct {
	Monitors []string
	Token    string
	// Args follow the others, and so override them.
	Args []string
}

// OnLoopback reports whether only this machine can reach the monitors.
func (e Executor) OnLoopback() bool {
	address, _ := transport.ParseAddress(e.Monitors[0]) // A monitor has checked it.
	return transport.IsLoopback(address.Host)
}

// Command returns the arguments of hotpin for a machine, with some of the provider's own.
func (e Executor) Command(spec Spec, own ...string) []string {
	listen := "curve://0.0.0.0:0"
	if e.OnLoopback() {
		listen = "tcp://127.0.0.1:0"
	}
	args := []string{"executor", "--name=" + spec.Name, "--listen=" + listen, "--join=" + strings.Join(e.Monitors, ",")}
	if spec.Size.Declared() {
		args = append(args, fmt.Sprint("--threads=", spec.Size.Threads))
	}
	return append(append(args, own...), e.Args...)
}

// ErrQuota is a refusal that will stand until some machine goes.
var ErrQuota = errors.New("over quota")

// Throttled is a refusal that says when to ask again.
type Throttled struct {
	Err        error
	RetryAfter time.Duration
}

func (t *Throttled) Error() string { return t.Err.Error() }
func (t *Throttled) Unwrap() error { return t.Err }
