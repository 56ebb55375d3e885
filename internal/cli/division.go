package cli

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/internal/host/topology"
)

// divideMachine returns the flags that give each of several executors its part of this machine.
func (s *settings) divideMachine(ctx context.Context, executors int) ([][]string, error) {
	flags := make([][]string, executors)
	if executors == 1 && s.gpus != nil {
		flags[0] = []string{"--gpus=" + strings.Join(s.gpus, ",")}
	}
	if executors <= 1 {
		return flags, nil
	}
	m, err := topology.Here.Read()
	if err != nil {
		return nil, err
	}
	dedicable, _ := s.dedicable() // It has been checked.
	shares := allocate.Divide(m.Only(dedicable), min(dedicable.Size(), m.Usable-1), executors)
	fleet := gpu.Find(ctx, output, s.gpus)
	warn(fleet.Warnings)
	devices := make([][]string, executors)
	for i, device := range fleet.Status() {
		devices[i%executors] = append(devices[i%executors], device.Id)
	}
	if s.threads == 0 && len(fleet.Status()) < executors {
		return nil, fmt.Errorf("with --threads 0, each of the %d executors needs a GPU, and there are %d; lower --executors", executors, len(fleet.Status()))
	}
	for i := range flags {
		flags[i] = []string{
			fmt.Sprintf("--cpus=%d", max(1, m.Usable/executors)),
			fmt.Sprintf("--memory=%d", m.Memory/int64(executors)),
			"--dedicate=" + cmp.Or(shares[i].String(), "none"),
			"--gpus=" + strings.Join(devices[i], ","),
		}
	}
	return flags, nil
}

func output(ctx context.Context, name string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = time.Second
	return cmd.CombinedOutput()
}
