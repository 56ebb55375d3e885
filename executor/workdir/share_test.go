package workdir

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/code/bundle"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

var weights = strings.Repeat("w", bundle.LargeFileSize)

// shell is a replica whose worker is a shell.
type shell struct {
	dir     string
	release func()
	cmd     *exec.Cmd
	in      io.Writer
	out     *bufio.Scanner

	mu    sync.Mutex
	fault string
}

func (s *shell) Process() (int, pb.ReplicaState) { return s.cmd.Process.Pid, pb.ReplicaReady }

func (s *shell) Kill(fault string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
	_ = s.cmd.Process.Kill()
}

// run runs a command in the working folder. It returns the one line that the command prints, or why the shell was killed.
func (s *shell) run(command string) string {
	fmt.Fprintf(s.in, "cd %s; %s; echo\n", s.dir, command)
	if s.out.Scan() {
		return s.out.Text()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault
}

// workers has the pid of each shell.
type workers struct{ sync.Map }

func (w *workers) descendants() map[int][]int {
	children := map[int][]int{}
	for pid := range w.Range {
		list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
		for field := range strings.FieldsSeq(string(list)) {
			var child int
			_, _ = fmt.Sscan(field, &child)
			children[pid.(int)] = append(children[pid.(int)], child)
		}
	}
	return children
}

func (n *node) start(function string, version uint32) *shell {
	s := &shell{cmd: exec.CommandContext(n.t.Context(), "sh")}
	s.in, _ = s.cmd.StdinPipe()
	out, _ := s.cmd.StdoutPipe()
	s.cmd.Stderr, s.out = s.cmd.Stdout, bufio.NewScanner(out)
	require.NoError(n.t, s.cmd.Start())
	n.t.Cleanup(func() { _ = s.cmd.Wait() })
	n.workers.Store(s.cmd.Process.Pid, nil)
	s.dir, s.release = n.getFor(s, function, version)
	return s
}

// newNodeWithWeights skips the test on a file system that has reflinks, where no file is linked.
func newNodeWithWeights(t *testing.T, dir string) *node {
	write(t, dir, files{"probe": "x"})
	if writeCopy(dir+"/probe", dir+"/clone", 0o600, time.Now(), reflink) == nil {
		t.Skip("the file system has reflinks")
	}
	return newNodeWith(t, dir, files{"f.py": "code", "model.bin": weights})
}

// wasKilled reports whether the shell has been killed because a writer was given a shared file.
func (s *shell) wasKilled() bool { return s.run("true") == surrenderFault }

// tail returns how a file differs from the deployed weights.
func tail(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	changed, _ := strings.CutPrefix(string(content), weights)
	return changed[:min(len(changed), 80)]
}

func (s *shell) inode(t *testing.T) uint64 { return identity(t, s.dir+"/model.bin").inode }

func TestVersionsAndFunctionsShareALargeFile(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	old := n.start("f", 1)
	n.digest = n.storage.AddBundle(t, files{"f.py": "edited", "model.bin": weights})
	edited, other := n.start("f", 2), n.start("g", 1)
	assert.Equal(t, []uint64{old.inode(t), old.inode(t)}, []uint64{edited.inode(t), other.inode(t)})
	assert.Equal(t, 3, n.storage.FilesSent())
	assert.Equal(t, old.dir, n.start("f", 1).dir)
	assert.Empty(t, n.takeReports())
}

func TestAWriteToASharedFileIsSeenOnlyInItsFolder(t *testing.T) {
	for name, row := range map[string]struct{ command, file, want string }{
		"it is appended to":            {"printf new >> model.bin", "model.bin", "new"},
		"it is overwritten":            {"printf new > model.bin", "model.bin", "new"},
		"a child process writes it":    {"printf new | tee -a model.bin > /dev/null", "model.bin", "new"},
		"it is renamed, then written":  {"mv model.bin old.bin; printf new >> old.bin", "old.bin", "new"},
		"several processes write it":   {"for i in 1 2 3 4; do printf x >> model.bin & done; wait", "model.bin", "xxxx"},
		"it is replaced with a rename": {"printf new > draft; mv draft model.bin", "model.bin", "new"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNodeWithWeights(t, t.TempDir())
			writer, reader, other := n.start("f", 1), n.start("f", 2), n.start("g", 1)
			reader.run("exec 3< model.bin")
			assert.Empty(t, writer.run(row.command))
			assert.Equal(t, row.want, tail(t, filepath.Join(writer.dir, row.file)))
			assert.Equal(t, fmt.Sprint(len(weights)), reader.run(`printf %s $(wc -c <&3)`), "through a descriptor that was open already")

			assert.Empty(t, other.run("printf other >> model.bin"), "the file is guarded again")
			later := n.start("f", 1)
			assert.Equal(t, writer.dir+".2", later.dir)
			assert.Empty(t, tail(t, later.dir+"/model.bin"))
			assert.Equal(t, 2, n.storage.FilesSent())

			writer.release()
			assert.Contains(t, n.takeReports(), `changed or removed "model.bin"`)
			assert.Equal(t, row.want, tail(t, filepath.Join(writer.dir, row.file)), "it is kept")
		})
	}
}

func TestOnlyTheWritersFolderGetsACopy(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	writer, reader := n.start("f", 1), n.start("g", 1)
	shared := reader.inode(t)
	assert.Empty(t, writer.run("exec 3<> model.bin"))
	assert.NotEqual(t, shared, writer.inode(t))
	assert.Equal(t, shared, reader.inode(t))
	assert.Equal(t, writer.dir, n.start("f", 1).dir, "nothing has changed yet")
}

func TestFunctionsThatWriteAtOnceEachChangeTheirOwnFile(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	reader := n.start("reader", 1)
	var shells []*shell
	for i := range 8 {
		shells = append(shells, n.start(fmt.Sprint("f", i/2), 1))
	}
	var writing sync.WaitGroup
	for i, s := range shells {
		writing.Go(func() { assert.Empty(t, s.run(fmt.Sprintf("printf %d >> model.bin", i/2))) })
	}
	writing.Wait()
	for i, s := range shells {
		assert.Equal(t, fmt.Sprintf("%d%[1]d", i/2), tail(t, s.dir+"/model.bin"))
	}
	assert.Empty(t, tail(t, reader.dir+"/model.bin"))
}

func TestTheOnlyFolderThatHasAFileWritesItInPlace(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	writer := n.start("f", 1)
	assert.Equal(t, "new", writer.run("exec 3< model.bin; printf new >> model.bin; tail -c 3 <&3"))
	assert.Empty(t, tail(t, n.start("g", 1).dir+"/model.bin"))
}

func TestAWriteIsKeptIfTheOtherFolderGoesDuringTheCopy(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	first, second, other := n.start("f", 1), n.start("f", 1), n.start("g", 1)
	beginToOpen := func(s *shell) {
		fmt.Fprintf(s.in, "exec 3>> %s/model.bin\n", s.dir)
		require.Eventually(t, func() bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.cmd.Process.Pid))
			_, err := os.Stat(fmt.Sprintf("/proc/%d/fd/3", s.cmd.Process.Pid))
			return err == nil || strings.Contains(string(stat), ") T ")
		}, time.Minute, time.Millisecond, "it has the file, or is paused")
	}
	n.lock("f") // This holds up the copy.
	beginToOpen(first)
	other.release()
	n.RemoveIdle()
	beginToOpen(second)
	n.unlock("f")
	assert.Empty(t, first.run("printf 1 >&3"))
	assert.Empty(t, second.run("printf 2 >&3"))
	assert.Equal(t, "12", tail(t, first.dir+"/model.bin"))
}

func TestACopyIsDroppedIfTheCachesFileGoesToAWriterMeanwhile(t *testing.T) {
	dir := t.TempDir()
	b, release := newNodeWithWeights(t, dir).fetch()
	defer release()
	file := b.manifest.Files["model.bin"]
	cached, err := b.cache.Path(file.SHA256)
	require.NoError(t, err)
	require.NoError(t, os.Remove(cached))
	require.NoError(t, syscall.Mkfifo(cached, 0o600)) // The copy then lasts until the writer has finished.
	copied := make(chan error)
	go func() { copied <- b.copyFile(file, dir+"/copy") }()

	writer, err := os.OpenFile(cached, os.O_WRONLY, 0)
	require.NoError(t, err)
	b.cache.Discard(file.SHA256)
	fmt.Fprint(writer, "new")
	require.NoError(t, writer.Close())
	require.ErrorIs(t, <-copied, os.ErrNotExist)
	assert.NoFileExists(t, dir+"/copy")
}

func TestACopyIsDroppedIfTheCachesFileIsWrittenThroughAnUnguardedLink(t *testing.T) {
	dir := t.TempDir()
	b, release := newNodeWithWeights(t, dir).fetch()
	defer release()
	file := b.manifest.Files["model.bin"]
	cached, err := b.cache.Path(file.SHA256)
	require.NoError(t, err)
	require.NoError(t, os.Link(cached, dir+"/link"))
	write(t, dir, files{"link": strings.ToUpper(weights)})
	assert.ErrorIs(t, b.copyFile(file, dir+"/copy"), os.ErrNotExist)
}

func TestTwoFilesOfABundleWithTheSameBytesAreWrittenApart(t *testing.T) {
	n := newNodeWith(t, t.TempDir(), files{"best.pt": weights, "last.pt": weights})
	writer := n.start("f", 1)
	assert.Empty(t, writer.run("printf new >> last.pt"))
	assert.Equal(t, []string{"", "new"}, []string{tail(t, writer.dir+"/best.pt"), tail(t, writer.dir+"/last.pt")})
}

func TestAUserMayEditASharedFileByHand(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	edited, other := n.start("f", 1), n.start("g", 1)
	require.NoError(t, exec.Command("sh", "-c", "printf new >> $0/model.bin", edited.dir).Run())
	assert.Equal(t, []string{"new", ""}, []string{tail(t, edited.dir+"/model.bin"), tail(t, other.dir+"/model.bin")})
}

// No process pauses itself, so the test stands for a writer in another pid namespace, or of another user.
func TestAWriterThatCannotBePausedKeepsItsWriteFromEveryVersion(t *testing.T) {
	for _, padding := range []int{0, minWatchedFiles} {
		n := newNodeWithWeights(t, t.TempDir())
		padded := files{"model.bin": weights}
		for i := range padding {
			padded[fmt.Sprint("padding/", i)] = ""
		}
		n.digest = n.storage.AddBundle(t, padded)
		edited, other := n.start("f", 1), n.start("g", 1)
		file, err := os.OpenFile(edited.dir+"/model.bin", os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(t, err)
		assert.True(t, edited.wasKilled() && other.wasKilled(), "they may be reading the file")
		later := n.start("g", 1)
		edited.release()
		other.release()
		n.RemoveIdle()

		fmt.Fprint(file, "new")
		require.NoError(t, file.Close())
		assert.Equal(t, "new", tail(t, edited.dir+"/model.bin"))
		assert.Contains(t, n.takeReports(), `"model.bin" of its bundle in `+edited.dir)
		assert.Empty(t, tail(t, later.dir+"/model.bin"))
		assert.False(t, later.wasKilled())
	}
}

func TestNoReplicaSeesAWriteThroughALinkThatAKilledExecutorLeft(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	left := n.start("f", 1)
	kill(n.Set)
	n.Set = n.open("successor")
	reader := n.start("g", 1)
	require.Equal(t, left.inode(t), reader.inode(t))
	reader.run("exec 3< model.bin")
	require.NoError(t, exec.Command("sh", "-c", "printf new >> $0/model.bin", left.dir).Run())
	assert.True(t, reader.wasKilled())
	assert.Equal(t, []string{"new", ""}, []string{tail(t, left.dir+"/model.bin"), tail(t, n.start("g", 1).dir+"/model.bin")})
}

func TestAWriteWhileNoExecutorRunsIsKeptFromEveryVersion(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	writer := n.start("f", 1)
	n.start("g", 1)
	kill(n.Set)
	assert.Empty(t, writer.run("printf new 1<> model.bin")) // The size stays the same.
	n.Set = n.open("node")
	for _, function := range []string{"f", "g", "h"} {
		assert.Empty(t, tail(t, n.start(function, 1).dir+"/model.bin"))
	}
	assert.Equal(t, "new", writer.run("head -c 3 model.bin"))
}

func TestAWriteThroughALinkOutsideTheFolderIsRefused(t *testing.T) {
	dir := t.TempDir()
	n := newNodeWithWeights(t, dir)
	writer, reader := n.start("f", 1), n.start("g", 1)
	assert.Contains(t, writer.run(fmt.Sprintf("mv model.bin %s; printf new >> %[1]s/model.bin", dir)), "by a path outside its working folder")
	assert.Empty(t, tail(t, dir+"/model.bin"))
	assert.Empty(t, tail(t, reader.dir+"/model.bin"))
}

func TestAWriterIsToldIfThereIsNoRoomForItsCopy(t *testing.T) {
	testkit.OnSmallDisk(t, "16m", func(disk testkit.Disk) {
		n := newNodeWithWeights(t, disk.Dir)
		writer, reader := n.start("f", 1), n.start("g", 1)
		defer disk.Fill()()
		assert.Contains(t, writer.run("printf new > model.bin"), "no space left on device); free some space")
		assert.Empty(t, tail(t, reader.dir+"/model.bin"))
		kill(n.Set)
	})
}

func TestLinksThatAKilledExecutorLeftAreGuardedAgain(t *testing.T) {
	n := newNodeWithWeights(t, t.TempDir())
	n.start("f", 1)
	n.start("g", 1)
	kill(n.Set)
	n.Set = n.open("node")
	writer := n.start("f", 1)
	assert.Empty(t, writer.run("printf new >> model.bin"))
	assert.Equal(t, "new", tail(t, writer.dir+"/model.bin"))
	assert.Empty(t, tail(t, n.start("g", 1).dir+"/model.bin"))
	assert.Equal(t, 2, n.storage.FilesSent())
}

func TestTheCacheIsKeptOnTheMountOfTheWorkingFolders(t *testing.T) {
	testkit.OnSmallDisk(t, "1m", func(volume testkit.Disk) {
		home := t.TempDir()
		assert.Equal(t, home+"/cache", CacheRoot(home+"/work", home+"/cache"))
		assert.Equal(t, volume.Dir+"/.files", CacheRoot(volume.Dir, home+"/cache"))
	})
}
