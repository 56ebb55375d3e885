package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/internal/base/disk"
	"github.com/hotpin/hotpin/internal/base/spelling"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/code/interpreter"
)

const (
	minDisk, ampleDisk = 64 << 20, 1 << 30
	// ampleDescriptors leaves a few file descriptors for each replica and each client.
	ampleDescriptors = 4096
	// dockerSharedMemory is what a container gets unless it asks for more.
	dockerSharedMemory = 64 << 20
)

// Machine is what the caller has gathered about this machine.
type Machine struct {
	Home   home.Dir
	Limits topology.Limits
	// CgroupError is why replicas would not get cgroups, or nil.
	CgroupError error
	GPUs        *gpu.Inventory
	// Config is the configuration file, if there is one, and BadSettings what `up` would say of its settings.
	Config      string
	BadSettings error
	// Variables are the names of the environment variables that hotpin reads.
	Variables []string
	// Ports are the addresses that `up` would listen on, unless a cluster runs already.
	Ports []string
}

// Check returns the findings about the machine.
func (m Machine) Check(ctx context.Context) []Finding {
	var descriptors unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors) // This fails only for an unknown resource.
	findings := []Finding{
		python(ctx), stateFolder(m.Home), secrets(m.Home), diskSpace(freeSpace(nearestExisting(string(m.Home)))), openFiles(descriptors.Cur),
		sharedMemory(freeSpace("/dev/shm")), cpus(m.Limits), isolation(m.CgroupError), gpus(m.GPUs), m.settings(),
	}
	findings = append(findings, misspelt(os.Environ(), m.Variables)...)
	for _, address := range m.Ports {
		findings = append(findings, port(address))
	}
	return findings
}

func python(ctx context.Context) Finding {
	const remedy = "put Python 3.9 or later on PATH as python3; only functions in other languages run without it"
	path, err := interpreter.Find(ctx, "")
	if err != nil {
		return failed("python", err, remedy)
	}
	version, err := exec.CommandContext(ctx, path, "-c", "import platform; print(platform.python_version())").Output()
	if err != nil {
		return failed("python", err, remedy)
	}
	return found("python", "%s, at %s", strings.TrimSpace(string(version)), path)
}

// nearestExisting returns path if it exists, and otherwise its nearest ancestor that does.
func nearestExisting(path string) string {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		return nearestExisting(filepath.Dir(path))
	}
	return path
}

func stateFolder(dir home.Dir) Finding {
	path := nearestExisting(string(dir))
	if err := unix.Access(path+"/.", unix.W_OK|unix.X_OK); err != nil {
		return failed("state folder", fmt.Errorf("cannot write in %s: %w", path, err), "set HOTPIN_HOME to a folder that you can write to")
	}
	if info, err := os.Stat(string(dir)); err == nil && info.Mode()&0o002 != 0 {
		return found("state folder", "any user can write in %s", dir).flag(Fail, "chmod 700 %s", dir)
	}
	return found("state folder", "%s", dir)
}

func secrets(dir home.Dir) Finding {
	exposed := slices.DeleteFunc([]string{filepath.Join(string(dir), "token"), dir.ClusterFile(), dir.Store()}, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || info.Mode()&0o077 == 0
	})
	if len(exposed) > 0 {
		return found("secrets", "other users have access to %s", english.WordSeries(exposed, "and")).flag(Fail, "chmod 600 %s", strings.Join(exposed, " "))
	}
	return found("secrets", "no other user has access to the token or the store")
}

// freeSpace returns the free bytes of the file system at path, or zero if it cannot tell.
func freeSpace(path string) uint64 {
	space, _ := disk.At(path)
	return uint64(space.Free)
}

func diskSpace(free uint64) Finding {
	const remedy = "free some for the store, bundles and environments, or set HOTPIN_HOME to another disk"
	return found("disk", "%s free", humanize.IBytes(free)).flagIf(Warn, free < ampleDisk, remedy).flagIf(Fail, free < minDisk, remedy)
}

func openFiles(limit uint64) Finding {
	return found("open files", "up to %d", limit).
		flagIf(Warn, limit < ampleDescriptors, "raise the hard limit to %d or more, with `ulimit -Hn` as root or a unit's LimitNOFILE", ampleDescriptors)
}

func sharedMemory(free uint64) Finding {
	return found("/dev/shm", "%s free", humanize.IBytes(free)).
		flagIf(Warn, free <= dockerSharedMemory, "enlarge it, as with Docker's --shm-size 1g, if functions use PyTorch's loaders or shared memory")
}

func cpus(l topology.Limits) Finding {
	return found("cpus", "%d usable (%s)", l.Usable, l.CPUsFrom).
		flagIf(Warn, l.Usable < 2, "allow hotpin two or more, or no function can have `cpus` of its own")
}

// isolation never warns, since affinity is all that most machines offer and need.
func isolation(cgroupError error) Finding {
	if cgroupError != nil {
		return found("isolation", "by affinity, and not cgroups: %v", cgroupError)
	}
	return found("isolation", "by cgroups")
}

func gpus(devices *gpu.Inventory) Finding {
	if len(devices.Warnings) > 0 {
		return found("gpus", "%s", strings.Join(devices.Warnings, "; ")).flag(Warn, "compare with `nvidia-smi -L`, or do without them by --gpus none")
	}
	var models []string
	for _, device := range devices.Status() {
		models = append(models, cmp.Or(device.Model, device.Id))
	}
	return found("gpus", "%s", cmp.Or(strings.Join(models, ", "), "none: nvidia-smi is absent or lists none, or they are hidden"))
}

func (m Machine) settings() Finding {
	if m.BadSettings != nil {
		return failed("settings", m.BadSettings, "correct them; `hotpin up --help` describes each")
	}
	return found("settings", "valid, with %s", cmp.Or(m.Config, "no configuration file"))
}

// misspelt finds the variables that were meant to be settings. Nothing else catches them, since a command cannot refuse a variable that it does not know.
func misspelt(environment, known []string) (findings []Finding) {
	for _, entry := range environment {
		name, _, _ := strings.Cut(entry, "=")
		meant := spelling.Closest(name, known)
		if meant != "" && meant != name && !strings.HasPrefix(name, meant+"_") { // Compose reads variables such as HOTPIN_PORT_1.
			findings = append(findings, found("variable", "nothing reads %s", name).flag(Warn, "did you mean %s?", meant))
		}
	}
	return findings
}

func port(address string) Finding {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return failed("port", err, "stop what has it, or give `hotpin up` another --port, --http-port or --bind")
	}
	_ = listener.Close() // Nothing was written.
	return found("port", "%s is free", address)
}
