package launcher

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/logfile"
)

// Name is the supervisor's, for its log file.
const Name = "up"

const (
	// DetachedFlag tells `hotpin up` that [Detach] started it, and waits for [Tell].
	DetachedFlag = "detached"
	toldReady    = "ready"
	// toldWaiting begins each line of progress that comes before the outcome.
	toldWaiting = "waiting: "
)

// Detach runs `hotpin up` in the background with args, and returns once its cluster is ready or has failed.
// Meanwhile it passes on what the cluster says that it is waiting for.
func Detach(dir home.Dir, waiting func(string), args ...string) error {
	if err := dir.Make(); err != nil {
		return err
	}
	cmd, err := self(dir, append(args, "--"+DetachedFlag)...)
	if err != nil {
		return err
	}
	log, err := logfile.Attach(cmd, dir.Log(Name))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	news, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start the cluster: %w", err)
	}
	told := awaitOutcome(news, waiting)
	if told == toldReady {
		go func() { _ = cmd.Wait() }() // For a caller that outlives the cluster.
		return nil
	}
	if exit := cmd.Wait(); told == "" {
		return fmt.Errorf("the cluster did not start (%w): %s", exit, logfile.LastLine(dir.Log(Name)))
	}
	return errors.New(told)
}

func awaitOutcome(news io.Reader, waiting func(string)) string {
	for lines := bufio.NewReader(news); ; {
		line, _ := lines.ReadString('\n')
		progress, ok := strings.CutPrefix(line, toldWaiting)
		if !ok {
			rest, _ := io.ReadAll(lines)
			return line + string(rest)
		}
		waiting(strings.TrimSpace(progress))
	}
}

// TellWaiting gives the [Detach] that started this process one line on what the start is waiting for.
func TellWaiting(progress string) { _, _ = os.Stdout.WriteString(toldWaiting + progress + "\n") }

// Tell gives the [Detach] that started this process its outcome. Only the first call is heard.
func Tell(outcome error) {
	text := toldReady
	if outcome != nil {
		text = outcome.Error()
	}
	_, _ = os.Stdout.WriteString(text)
	// Replaced and not closed, so that no later file becomes standard output.
	_ = unix.Dup2(unix.Stderr, unix.Stdout)
}
