//go:build install

// Package install tests each way to install hotpin, outside the checkout. It takes what `make dist` has left.
package install

import (
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/hotpin/hotpin/internal/testkit"
)

const (
	modulePath     = "github.com/hotpin/hotpin"
	commandTimeout = 5 * time.Minute

	// mainJob takes the flags of `hotpin up`.
	mainJob = `
echo 'def greet(name): return f"Hello, {name}!"' >hello.py
trap 'hotpin down' EXIT
hotpin up -d --port=0 "$@"
cat "$HOTPIN_HOME/cluster.json"
hotpin deploy hello.py:greet
hotpin call greet world`

	pythonJob = `
import hotpin

with hotpin.local() as cluster:
    @cluster.function
    def square(x):
        return x * x

    print(list(square.map(range(4))))`
)

func TestTheArchiveRunsWhereLibzmqIsAbsent(t *testing.T) {
	u, archive := newUser(t), built(t, "*.tar.gz")
	u.run("sh", "-c", `cd "$0" && sha256sum --check --strict SHA256SUMS`, filepath.Dir(archive))
	u.run("tar", "-xf", archive, "--strip-components=1", "-C", u.bin)
	for _, name := range []string{
		"LICENSE", "licenses/libzmq3-dev/copyright", "licenses/common/LGPL-3", "licenses/go/github.com/pebbe/zmq4/LICENSE.txt",
		"completions/hotpin.bash", "systemd/hotpin@.service", "alerts.yaml",
	} {
		assert.FileExists(t, filepath.Join(u.bin, name))
	}

	// Each library is covered with an empty file, in a mount namespace that ends with the command.
	const hide = `
for library in $(/sbin/ldconfig -p | awk '/lib(zmq|sodium|pgm|norm|krb5|gssapi|bsd|stdc\+\+|gcc_s)/ { print $NF }'); do
	mount --bind /dev/null "$library"
done
if /usr/bin/python3 -c 'import ctypes; ctypes.CDLL("libzmq.so.5")' 2>/dev/null; then echo libzmq is still here; exit 1; fi`
	unshare := []string{"--mount", "--net"}
	if os.Getuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	// Beyond loopback is CURVE, and libzmq resolves the name through glibc. Nobody else can reach this network.
	said := u.run("unshare", append(unshare, "sh", "-ec", "ip link set lo up"+hide+mainJob, "sh", "--bind=0.0.0.0", "--advertise=localhost")...)
	assert.Contains(t, said, `"curve://localhost:`)
	assert.Contains(t, said, `"Hello, world!"`)
}

func TestTheWheelAloneGivesACluster(t *testing.T) {
	u, wheel := newUser(t), built(t, "*.whl")
	u.pipInstall(wheel)
	assert.Equal(t, "[0, 1, 4, 9]\n", u.run("venv/bin/python", "-c", pythonJob), "with the environment not activated")
	assert.Contains(t, u.run("sh", "-ec", ". venv/bin/activate"+mainJob), `"Hello, world!"`)

	name := regexp.MustCompile(`^hotpin-(.+)-py3-none-manylinux_2_(\d+)_`).FindStringSubmatch(filepath.Base(wheel))
	require.NotNil(t, name, wheel)
	assert.Contains(t, strings.Fields(u.run("venv/bin/hotpin", "version")), "v"+name[1])
	assert.Equal(t, name[2], strconv.Itoa(glibcNeeded(t, filepath.Join(u.dir, "venv/bin/hotpin"))))
}

// glibcNeeded returns the N of the oldest glibc 2.N that will do, and checks that nothing else is needed.
func glibcNeeded(t *testing.T, path string) (minor int) {
	binary, err := elf.Open(path)
	require.NoError(t, err)
	defer binary.Close()
	libraries, err := binary.ImportedLibraries()
	require.NoError(t, err)
	for _, library := range libraries {
		assert.Regexp(t, `^(lib(c|m|resolv)\.so|ld-linux)`, library)
	}
	symbols, err := binary.ImportedSymbols()
	require.NoError(t, err)
	for _, symbol := range symbols {
		var n int
		_, _ = fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &n) // Some have no version.
		minor = max(minor, n)
	}
	return minor
}

func TestGoInstallAndTheClientFromGitWorkTogether(t *testing.T) {
	u := newUser(t)
	repository := u.commitCheckout()

	u.pipInstall("git+file://" + repository + "#subdirectory=python")
	const list = `cd "$0" && find hotpin -name '*.py' -o -name py.typed | sort`
	site, _ := filepath.Glob(filepath.Join(u.dir, "venv/lib/*/site-packages"))
	assert.Equal(t, u.run("sh", "-c", list, filepath.Join(repository, "python")), u.run("sh", "-c", list, site[0]))

	version := u.goInstall(repository)
	assert.Contains(t, strings.Fields(u.run("sh", "-c", "hotpin version")), version)
	assert.Contains(t, u.run("sh", "-ec", mainJob), `"Hello, world!"`)
	assert.Equal(t, "[0, 1, 4, 9]\n", u.run("venv/bin/python", "-c", pythonJob))
}

// user has a folder to work in, and on PATH only the system's commands and an empty bin.
type user struct {
	t        *testing.T
	dir, bin string
}

func newUser(t *testing.T) *user {
	t.Parallel()
	return &user{t: t, dir: t.TempDir(), bin: t.TempDir()}
}

// run returns a command's standard output.
func (u *user) run(name string, args ...string) string {
	u.t.Helper()
	return output(u.t, u.dir, []string{"PATH=" + u.bin + ":/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + u.dir, "HOTPIN_HOME=" + u.dir + "/.state"}, name, args...)
}

func output(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	defer cancel()
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, &complaints
	said, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, said, &complaints)
	return string(said)
}

// pipInstall makes venv. It asks no index, so the system's packages must meet the requirements.
func (u *user) pipInstall(what string) {
	u.run("/usr/bin/python3", "-m", "venv", "--system-site-packages", "--without-pip", "venv")
	u.run("venv/bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation", what)
}

// commitCheckout returns a repository of the working tree, with its uncommitted changes.
func (u *user) commitCheckout() string {
	checkout, err := filepath.Abs("../..")
	require.NoError(u.t, err)
	repository := u.t.TempDir()
	u.run("sh", "-ec", `
git init --quiet "$1"
git -C "$0" --git-dir="$1/.git" --work-tree=. add --all
git -C "$1" -c user.name=test -c user.email=test@localhost commit --quiet --message=checkout
git -C "$1" reset --quiet --hard`, checkout, repository)
	return repository
}

// goInstall serves a repository from a module proxy of files, installs the command from there, and returns its version.
func (u *user) goInstall(repository string) string {
	t, proxy := u.t, u.t.TempDir()
	m := module.Version{Path: modulePath, Version: fmt.Sprint("v0.0.0-test.", time.Now().UnixNano())}
	goMod, err := os.ReadFile(filepath.Join(repository, "go.mod"))
	require.NoError(t, err)
	var archive strings.Builder
	require.NoError(t, modzip.CreateFromVCS(&archive, m, repository, "HEAD", ""))
	testkit.WriteFiles(t, filepath.Join(proxy, modulePath, "@v"), map[string]string{
		"list":              m.Version,
		m.Version + ".info": fmt.Sprintf(`{"Version": %q}`, m.Version),
		m.Version + ".mod":  string(goMod),
		m.Version + ".zip":  archive.String(),
	})

	// The machine's own module cache is used, since in any other folder every dependency would be compiled again.
	cache := strings.TrimSpace(output(t, repository, nil, "sh", "-c", "go mod download && go env GOMODCACHE"))
	t.Cleanup(func() {
		unpacked := filepath.Join(cache, m.String())
		_ = exec.Command("chmod", "-R", "u+w", unpacked).Run() // It is not there if the download failed.
		downloads, _ := filepath.Glob(filepath.Join(cache, "cache/download", modulePath, "@v", m.Version+".*"))
		for _, path := range append(downloads, unpacked) {
			assert.NoError(t, os.RemoveAll(path))
		}
	})
	env := slices.Concat(os.Environ(), []string{"GOBIN=" + u.bin, "GOSUMDB=off", "GONOPROXY=none", "GOPROXY=file://" + proxy + ",file://" + cache + "/cache/download"})
	output(t, u.dir, env, "go", "install", modulePath+"/cmd/hotpin@"+m.Version)
	return m.Version
}

func built(t *testing.T, pattern string) string {
	dist, err := filepath.Abs("../../dist")
	require.NoError(t, err)
	paths, _ := filepath.Glob(filepath.Join(dist, pattern))
	require.Len(t, paths, 1, "run make dist")
	return paths[0]
}
