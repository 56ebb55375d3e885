// Package logfile bounds the files that hotpin's background processes log to.
//
// Such a process has the file itself as standard error, and rotates it as it
// writes. With no pipe, it outlives its parent without SIGPIPE or a full buffer,
// and a panic's trace needs nobody to copy it. Several processes may share a file.
package logfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
	"gopkg.in/natefinch/lumberjack.v2"
)

const (
	// Limit is the size at which a log is rotated.
	Limit = 10 << 20
	// maxBackups is how many rotated files are kept.
	maxBackups = 3

	// pathVariable tells a process which log its standard error is.
	pathVariable = "HOTPIN_STDERR"
)

// Attach makes a log the standard error of cmd. The caller closes the file once cmd has started.
func Attach(cmd *exec.Cmd, path string) (*os.File, error) {
	// A process that dies before its first log line never rotates, however often it is restarted.
	withRotationLock(path, func() { rotateIfFull(path) })
	file, err := open(path)
	if err != nil {
		return nil, err
	}
	cmd.Stderr, cmd.Env = file, append(cmd.Environ(), pathVariable+"="+path)
	return file, nil
}

// Stderr returns standard error, for a logger. If [Attach] made it a log file, each write first calls [Follow].
func Stderr() io.Writer {
	if ownPath() == "" {
		return os.Stderr
	}
	return follower{}
}

type follower struct{}

func (follower) Write(line []byte) (int, error) {
	Follow()
	return os.Stderr.Write(line)
}

// Follow rotates this process's log if it is full, and moves standard error to the newest file.
// Should either fail, lines go on to the file that is open, which is better than losing them.
func Follow() {
	path := ownPath()
	if path == "" {
		return
	}
	current, _ := os.Stderr.Stat()
	if newest, _ := os.Stat(path); os.SameFile(current, newest) && newest.Size() < Limit {
		return
	}
	withRotationLock(path, func() {
		rotateIfFull(path)
		file, err := open(path)
		if err != nil {
			return
		}
		defer file.Close()
		for _, stream := range []*os.File{os.Stdout, os.Stderr} {
			if target, _ := stream.Stat(); os.SameFile(target, current) {
				_ = unix.Dup2(int(file.Fd()), int(stream.Fd()))
			}
		}
	})
}

// ownPath returns the path of this process's log, or "". It removes the variable from the
// environment, since a descendant's standard error may be something else.
var ownPath = sync.OnceValue(func() string {
	defer os.Unsetenv(pathVariable)
	return os.Getenv(pathVariable)
})

// withRotationLock calls change with the log's folder locked. If another process has the lock,
// it skips change, since waiting would let a frozen process stop the others.
func withRotationLock(path string, change func()) {
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if locked, _ := lock.TryLock(); locked {
		change()
	}
}

// rotators has one lumberjack.Logger for each path, because each of those starts a goroutine that never ends.
var rotators sync.Map

func rotateIfFull(path string) {
	if info, err := os.Stat(path); err != nil || info.Size() < Limit {
		return
	}
	entry, _ := rotators.LoadOrStore(path, &lumberjack.Logger{Filename: path, MaxBackups: maxBackups})
	rotator := entry.(*lumberjack.Logger)
	_ = rotator.Rotate() // The next line tries again.
	_ = rotator.Close()
}

func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// LastLine returns the last line of a log, where a member that fails to start says why.
func LastLine(path string) string {
	const maxBytes = 4096
	var tail []byte
	if f, err := os.Open(path); err == nil {
		defer f.Close()
		_, _ = f.Seek(-maxBytes, io.SeekEnd) // A shorter file is read from its start.
		tail, _ = io.ReadAll(f)
	}
	tail = bytes.TrimSpace(tail)
	return fmt.Sprintf("%s (from %s)", bytes.TrimPrefix(tail[bytes.LastIndexByte(tail, '\n')+1:], []byte("hotpin: ")), path)
}
