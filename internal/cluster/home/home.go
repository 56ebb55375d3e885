// Package home names the files in the folder that holds a local cluster's state, and reads its tokens and its cluster file.
package home

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/hotpin/hotpin/internal/base/textfile"
	"github.com/hotpin/hotpin/messages/transport"
)

// Dir is the folder's absolute path.
type Dir string

// Find returns $HOTPIN_HOME, or by default ~/.local/state/hotpin. It need not exist.
func Find() (Dir, error) {
	path := os.Getenv("HOTPIN_HOME")
	if path == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w; set HOTPIN_HOME to a folder for hotpin's state", err)
		}
		path = filepath.Join(user, ".local", "state", "hotpin")
	}
	path, err := filepath.Abs(path)
	return Dir(path), err
}

// Hashes returns the folder in which deploys remember the hashes of files, or "" if [Find] fails.
func Hashes() string {
	dir, err := Find()
	if err != nil {
		return ""
	}
	return dir.path("hashes")
}

// Make creates the folder, which only its owner may use.
func (d Dir) Make() error {
	if err := cmp.Or(os.MkdirAll(d.Logs(), 0o700), os.MkdirAll(d.Locks(), 0o700)); err != nil {
		return fmt.Errorf("%w; set HOTPIN_HOME to a folder that you can write to", err)
	}
	return nil
}

func (d Dir) path(names ...string) string { return filepath.Join(string(d), filepath.Join(names...)) }

// Logs is the folder of log files.
func (d Dir) Logs() string { return d.path("logs") }

// Log is a process's log file.
func (d Dir) Log(name string) string { return d.path("logs", name+".log") }

// Cache is an executor's own folder.
func (d Dir) Cache(name string) string { return d.path("cache", name) }

// Files holds the executors' caches of bundles' files.
func (d Dir) Files() string { return d.path("cache", ".files") }

// Work holds the functions' working folders, with the files that they have written.
func (d Dir) Work() string { return d.path("work") }

// Venvs is the folder of virtual environments, which executors share.
func (d Dir) Venvs() string { return d.path("venvs") }

// Store is the embedded store's file.
func (d Dir) Store() string { return d.path("store.db") }

// Lock is the file that a running `hotpin up` holds locked.
func (d Dir) Lock() string { return d.path("hotpin.lock") }

// Locks is the folder of the lock files with which executors divide the machine, and by which running members are found.
func (d Dir) Locks() string { return d.path("locks") }

// MemberLock is the file that a member of `hotpin up` holds locked.
func (d Dir) MemberLock(name string) string { return d.path("locks", name+".member") }

// StoreOpenLock is held by the storage member of `hotpin up` once it has opened the store.
func (d Dir) StoreOpenLock() string { return d.path("locks", "store-open") }

// CPULocks is the file whose locks tell the members on this machine which CPUs are dedicated.
func (d Dir) CPULocks() string { return d.path("locks", "cpus") }

// NodesLock is held while the process provider starts an executor.
func (d Dir) NodesLock() string { return d.path("locks", "nodes") }

// MachinesLeft is a file that exists while some pool may still have machines. It says why they may be left.
func (d Dir) MachinesLeft() string { return d.path("machines-left") }

// DashboardRedirect is the page that sends a browser to the dashboard.
func (d Dir) DashboardRedirect() string { return d.path("dashboard.html") }

// ClusterFile tells clients how to reach the running cluster.
func (d Dir) ClusterFile() string { return d.path("cluster.json") }

// Token returns $HOTPIN_TOKEN, or else the folder's token, which it makes the first time.
func (d Dir) Token() (string, error) {
	if token := os.Getenv("HOTPIN_TOKEN"); token != "" {
		return token, nil
	}
	path := d.path("token")
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createOnce(path, rand.Text()+"\n"); err == nil {
			text, err = textfile.Read(path)
		}
	}
	if err != nil {
		return "", fmt.Errorf("get the cluster's token: %w", err)
	}
	if token := strings.TrimSpace(string(text)); token != "" {
		return token, nil
	}
	return "", fmt.Errorf("the token in %s is empty; remove the file to have a new one made", path)
}

// CallToken returns $HOTPIN_CALL_TOKEN, or else the call-only token that is derived from the cluster's.
func CallToken(token string) string { return derivedToken(token, "call") }

// MetricsToken is like [CallToken], for the token that Prometheus sends.
func MetricsToken(token string) string { return derivedToken(token, "metrics") }

// AllocatorToken is like [CallToken], for the token that executors send to a remote allocator.
func AllocatorToken(token string) string { return derivedToken(token, "allocator") }

// derivedToken returns a token for a holder that is not trusted with the cluster's own.
func derivedToken(token, purpose string) string {
	return cmp.Or(os.Getenv("HOTPIN_"+strings.ToUpper(purpose)+"_TOKEN"), hex.EncodeToString(transport.Derive(token, "hotpin "+purpose+" token")[:16]))
}

// createOnce writes a file atomically, unless it exists. Members that start together thus agree on its content.
func createOnce(path, text string) error {
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer draft.Cleanup() //nolint:errcheck // A draft that stays does no harm.
	_, err = draft.WriteString(text)
	if err = errors.Join(err, draft.Sync()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) { // Unlike a rename, a link replaces nothing.
		return err
	}
	return nil
}

// Cluster is the content of [Dir.ClusterFile].
type Cluster struct {
	// Endpoint is the first scheduler's. It is embedded to put its keys at the top level of the JSON.
	Endpoint
	Token        string     `json:"token"`
	CallToken    string     `json:"call_token,omitempty"`
	MetricsToken string     `json:"metrics_token,omitempty"`
	Monitors     []string   `json:"monitors,omitempty"`
	Schedulers   []Endpoint `json:"schedulers,omitempty"`
	// Remote is true if executors may be on other machines, or in containers.
	Remote bool `json:"remote,omitempty"`
}

// Endpoint is where one scheduler listens.
type Endpoint struct {
	Address string `json:"address"`
	HTTP    string `json:"http"`
}

// WriteCluster replaces the cluster file.
func (d Dir) WriteCluster(c Cluster) error {
	text, err := json.MarshalIndent(c, "", "  ")
	return cmp.Or(err, renameio.WriteFile(d.ClusterFile(), append(text, '\n'), 0o600, renameio.IgnoreUmask(), renameio.WithTempDir(string(d))))
}

// ReadCluster returns the cluster file. If there is none, the error is [fs.ErrNotExist].
func (d Dir) ReadCluster() (c Cluster, err error) {
	text, err := textfile.Read(d.ClusterFile())
	if err != nil {
		return c, err
	}
	if err := json.Unmarshal(text, &c); err != nil {
		return c, fmt.Errorf("%s is damaged (%w); `hotpin down` and `hotpin up` write it afresh", d.ClusterFile(), err)
	}
	return c, nil
}
