// Package command provides machines through three programs that the user supplies. Each
// reads JSON and may print JSON, and is run without a shell. docs/providers.md has the formats.
package command

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/monitor/provider"
)

// pipeTimeout is how long a program's children may keep its output open after the program has exited.
const pipeTimeout = 200 * time.Millisecond

// Config is a pool's settings: each program with its arguments, and the folder that they run in.
type Config struct {
	Create, List, Delete []string
	Dir                  string
}

// Provider runs the programs.
type Provider struct {
	Programs Config
	Executor provider.Executor
	// Env is added to the programs' environment.
	Env []string
}

// Create implements [provider.Provider]. It lists first, since few clouds refuse a second machine of one name.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) error {
	if exists, err := p.has(ctx, spec.Labels, spec.Name); exists || err != nil {
		return err
	}
	_, err := p.run(ctx, p.Programs.Create, struct {
		provider.Spec
		Args []string          `json:"args"`
		Env  map[string]string `json:"env"`
	}{spec, p.Executor.Command(spec), map[string]string{"HOTPIN_TOKEN": p.Executor.Token}})
	return err
}

// List implements [provider.Provider]. It does not trust the program to leave other machines out.
func (p *Provider) List(ctx context.Context, labels provider.Labels) ([]provider.Machine, error) {
	output, err := p.run(ctx, p.Programs.List, labels)
	if err != nil {
		return nil, err
	}
	return p.parseList(output, labels)
}

func (p *Provider) parseList(output []byte, labels provider.Labels) (machines []provider.Machine, err error) {
	// Empty output is an error. Taking it for an empty list would make every machine seem lost.
	if err := json.Unmarshal(output, &machines); err != nil || machines == nil {
		return nil, fmt.Errorf("%s must print a JSON array of machines, even an empty one, and printed %q", p.Programs.List[0], p.excerpt(output))
	}
	// A machine with one of our names but no labels is an error. If it were skipped, it would never be deleted.
	ours := regexp.MustCompile("^" + regexp.QuoteMeta(labels.Pool) + "-[0-9a-f]{10}$")
	if i := slices.IndexFunc(machines, func(m provider.Machine) bool { return (m.Cluster == "" || m.Pool == "") && ours.MatchString(m.Name) }); i >= 0 {
		return nil, fmt.Errorf("%s listed %s without the `cluster` and `pool` that it was created with", p.Programs.List[0], machines[i].Name)
	}
	machines = slices.DeleteFunc(machines, func(m provider.Machine) bool { return m.Labels != labels })
	for i, m := range machines {
		machines[i].State, machines[i].Detail = cmp.Or(m.State, provider.Running), p.excerpt([]byte(m.Detail))
		if m.Name == "" || !slices.Contains([]provider.State{provider.Pending, provider.Running, provider.Ended}, machines[i].State) {
			return nil, fmt.Errorf("%s listed the machine %q as %q; each needs a name, and a state of pending, running or ended", p.Programs.List[0], m.Name, m.State)
		}
	}
	return machines, nil
}

// Delete implements [provider.Provider]. It lists first, so that the program is never run on a machine that is not ours.
func (p *Provider) Delete(ctx context.Context, labels provider.Labels, name string) error {
	if exists, err := p.has(ctx, labels, name); !exists {
		return err
	}
	_, err := p.run(ctx, p.Programs.Delete, struct {
		provider.Labels
		Name string `json:"name"`
	}{labels, name})
	return err
}

func (p *Provider) has(ctx context.Context, labels provider.Labels, name string) (bool, error) {
	machines, err := p.List(ctx, labels)
	return slices.ContainsFunc(machines, func(m provider.Machine) bool { return m.Name == name }), err
}

func (p *Provider) run(ctx context.Context, program []string, request any) ([]byte, error) {
	input, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	var output, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program[0], program[1:]...)
	cmd.Dir, cmd.Env = p.Programs.Dir, append(cmd.Environ(), p.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(input, '\n')), &output, &stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}, pipeTimeout
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err = cmd.Run(); errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	} else if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return output.Bytes(), p.failure(program[0], err, output.Bytes(), stderr.Bytes())
}

// failure returns an error if the program failed, as its exit status or an "error" in its output shows.
func (p *Provider) failure(program string, exit error, output, stderr []byte) error {
	var refusal struct {
		Error      string  `json:"error"`
		Quota      bool    `json:"quota"`
		RetryAfter float64 `json:"retry_after"`
	}
	if json.Unmarshal(output, &refusal) == nil && refusal.Error != "" {
		stderr = []byte(refusal.Error)
	} else if exit == nil {
		return nil
	}
	err := fmt.Errorf("%s failed (%w)", filepath.Base(program), cmp.Or(exit, errors.New("it printed an error")))
	if text := p.excerpt(stderr); text != "" {
		err = fmt.Errorf("%w: %s", err, text)
	}
	if refusal.Quota {
		err = fmt.Errorf("%w: %w", provider.ErrQuota, err)
	}
	if refusal.RetryAfter > 0 {
		err = &provider.Throttled{Err: err, RetryAfter: time.Duration(min(refusal.RetryAfter, 1e6) * float64(time.Second))}
	}
	return err
}

// excerpt is [provider.Excerpt] with the token masked.
func (p *Provider) excerpt(output []byte) string {
	return provider.Excerpt(strings.ReplaceAll(string(output), p.Executor.Token, "[$HOTPIN_TOKEN]"))
}
