// Package provider defines the interface through which the node manager creates and deletes machines.
// The packages beneath it implement that interface, and providertest checks each implementation.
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
// goroutine, and keeps no state, because another monitor's provider may take over at any moment.
type Provider interface {
	// Create asks for a machine, and need not wait for it. Asking again by the same name makes no second machine.
	Create(ctx context.Context, spec Spec) error
	// List returns the machines that have both labels, ended ones included until they are deleted.
	List(ctx context.Context, labels Labels) ([]Machine, error)
	// Delete ends the named machine if it has both labels. It succeeds if there is no such machine.
	Delete(ctx context.Context, labels Labels, name string) error
}

// Labels say which cluster and pool a machine belongs to.
type Labels struct {
	Cluster string `json:"cluster"`
	Pool    string `json:"pool"`
}

// Tags returns the labels in the form that Docker and Kubernetes use.
func (l Labels) Tags() map[string]string {
	return map[string]string{"hotpin-cluster": l.Cluster, "hotpin-pool": l.Pool}
}

// LabelsOf is the reverse of [Labels.Tags].
func LabelsOf(tags map[string]string) Labels {
	return Labels{tags["hotpin-cluster"], tags["hotpin-pool"]}
}

// Size is a kind of machine. It is assumed to have only the resources that it declares.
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

// Declared reports whether the size states its threads or GPUs. If it does not, the node manager learns them from its nodes.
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

// Machine is a machine as a provider lists it.
type Machine struct {
	Labels
	Name  string `json:"name"`
	State State  `json:"state"`
	// Detail says why it is pending or has ended, if the provider knows.
	Detail string `json:"detail"`
}

// Excerpt returns the end of some output as one line of valid UTF-8, which a protobuf string can hold.
func Excerpt(output string) string {
	const maxBytes = 300
	text := strings.Join(strings.Fields(output), " ")
	return strings.ToValidUTF8(text[max(0, len(text)-maxBytes):], "?")
}

// StopSeconds is how long a stopping machine may take before it is killed. It is longer than an executor's
// default drain timeout, so that hotpin itself ends the remaining calls and gives them a reason.
const StopSeconds = 35

// Executor is how a machine's executor joins the cluster.
type Executor struct {
	Monitors []string
	Token    string
	// Args come last on the command line, so they override the other arguments.
	Args []string
}

// OnLoopback reports whether only this machine can reach the monitors.
func (e Executor) OnLoopback() bool {
	address, _ := transport.ParseAddress(e.Monitors[0]) // The monitor has checked the address.
	return transport.IsLoopback(address.Host)
}

// Command returns the arguments with which hotpin runs a machine's executor. own are those that the provider adds.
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

// ErrQuota is a refusal that lasts until some machine is deleted.
var ErrQuota = errors.New("over quota")

// Throttled is a refusal that says when to ask again.
type Throttled struct {
	Err        error
	RetryAfter time.Duration
}

func (t *Throttled) Error() string { return t.Err.Error() }
func (t *Throttled) Unwrap() error { return t.Err }
