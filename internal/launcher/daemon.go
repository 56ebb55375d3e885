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

// LogName is the name of the launcher's own log file.
const LogName = "up"

const (
	// DetachedFlag tells `hotpin up` that [Detach] started it, and waits for [ReportOutcome].
	DetachedFlag = "detached"
	readyText    = "ready"
	// waitingPrefix begins each line of progress that comes before the outcome.
	waitingPrefix = "waiting: "
)

// Detach runs `hotpin up` in the background with args, and returns once its cluster is ready or has failed.
// Meanwhile it passes on what the cluster says that it is waiting for.
func Detach(dir home.Dir, waiting func(string), args ...string) error {
	if err := dir.Make(); err != nil {
		return err
	}
	cmd, err := selfCommand(dir, append(args, "--"+DetachedFlag)...)
	if err != nil {
		return err
	}
	log, err := logfile.Attach(cmd, dir.Log(LogName))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start the cluster: %w", err)
	}
	outcome := awaitOutcome(output, waiting)
	if outcome == readyText {
		go func() { _ = cmd.Wait() }() // This reaps the cluster, if the caller outlives it.
		return nil
	}
	if exit := cmd.Wait(); outcome == "" {
		return fmt.Errorf("the cluster did not start (%w): %s", exit, logfile.LastLine(dir.Log(LogName)))
	}
	return errors.New(outcome)
}

func awaitOutcome(output io.Reader, waiting func(string)) string {
	for lines := bufio.NewReader(output); ; {
		line, _ := lines.ReadString('\n')
		progress, ok := strings.CutPrefix(line, waitingPrefix)
		if !ok {
			rest, _ := io.ReadAll(lines)
			return line + string(rest)
		}
		waiting(strings.TrimSpace(progress))
	}
}

// ReportProgress gives the [Detach] that started this process one line on what the start is waiting for.
func ReportProgress(progress string) { _, _ = os.Stdout.WriteString(waitingPrefix + progress + "\n") }

// ReportOutcome gives the [Detach] that started this process its outcome. Only the first call has an effect.
func ReportOutcome(outcome error) {
	text := readyText
	if outcome != nil {
		text = outcome.Error()
	}
	_, _ = os.Stdout.WriteString(text)
	// Standard output is replaced and not closed, so that no later file becomes standard output.
	_ = unix.Dup2(unix.Stderr, unix.Stdout)
}
