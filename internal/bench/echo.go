package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/hotpin/hotpin/messages/echo"
)

// EchoCommand is the hidden command that runs [echo.Serve] and prints its address.
const EchoCommand = "bench-echo"

// startEcho runs the echo server in a process of its own, and connects to it.
func startEcho(ctx context.Context) (c *echo.Client, stop func(), err error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	server := exec.CommandContext(ctx, binary, EchoCommand)
	server.Stderr, server.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("start the echo server: %w", err)
	}
	kill := func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	}
	var address string
	if _, err = fmt.Fscanln(output, &address); err == nil {
		c, err = echo.Dial(address)
	}
	if err != nil {
		kill()
		return nil, nil, fmt.Errorf("connect to the echo server: %w", err)
	}
	return c, func() {
		_ = c.Close()
		kill()
	}, nil
}
