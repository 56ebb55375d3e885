package workdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/host/lease"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// maxVainPauses is how often a writer may be paused for a shared file that its folder no longer links to.
	// That happens once or twice to one that opens the file while a copy is being made for another.
	maxVainPauses = 3
	// maxRenewals bounds the attempts to renew a lease. One fails if a new process has begun to wait for the lease.
	maxRenewals = 20

	// surrendered is the bit of a file's mode that shows that [Set.surrender] has given it up. Linux has no use
	// for the sticky bit of a file. Every link shows the bit at once, and a later executor sees it too.
	surrendered = fs.ModeSticky
	// surrenderFault completes "its worker …".
	surrenderFault = "was killed because a process has opened for writing a large file that working folders share, and could not be given a copy; " +
		"replace such a file with a rename, or write it from the function's own processes"
)

var errForeignLink = errors.New("it has opened a link that is in none of this executor's working folders")

// Replica is what runs in a working folder.
type Replica interface {
	// Process returns the worker's pid, or 0.
	Process() (int, pb.ReplicaState)
	// Kill ends the worker, for a fault that completes "its worker …".
	Kill(fault string)
}

// process says where a worker, or one of its descendants, runs.
type process struct {
	folder  *folder
	replica Replica
}

// opening is an attempt by some processes to open a shared file for writing.
type opening struct {
	file      *sharedFile
	writers   []int
	folders   []*folder       // Those that have been given a link to the file.
	processes map[int]process // Those that run in the folders, by pid.
}

// onWrite sees that the processes that are opening a shared file for writing get a file that is their folder's alone.
// If no other folder has the file, they get the file itself. Otherwise they are paused while their folder's link is
// replaced with a copy, which they open when they are resumed. The caller has locked s.sharing.mu.
func (s *Set) onWrite(file *sharedFile) {
	if !file.copied && file.hasOneLink() {
		s.sharing.withdraw(file)
		file.lease.Close()
		return
	}
	file.copied = true
	o := opening{file: file, folders: s.foldersWith(file)}
	o.processes, o.writers = s.processesIn(o.folders), file.lease.Writers()
	targets, resume := o.foldersOfWriters(), lease.Pause(o.writers)
	if err := s.renewLease(o); err != nil {
		s.surrender(file, err)
		resume()
		return
	}
	s.sharing.running.Go(func() {
		count, failure := s.unshare(file, targets)
		s.sharing.mu.Lock() // The writers must not be resumed in the midst of another renewal.
		defer s.sharing.mu.Unlock()
		defer resume()
		if count == 0 || failure != nil {
			s.refuse(o, failure)
		}
	})
}

// foldersWith returns the folders that have been given a link to a file.
func (s *Set) foldersWith(file *sharedFile) []*folder {
	return s.matching(func(f *folder) bool { return slices.Contains(file.links, f.tree) })
}

// renewLease renews a file's lease. For that moment it pauses every other process that could open the file.
func (s *Set) renewLease(o opening) (err error) {
	paused := map[int]bool{}
	for range maxRenewals { // A process may start another before it has been paused.
		var running []int
		for pid := range o.processes {
			if !paused[pid] {
				running, paused[pid] = append(running, pid), true
			}
		}
		if running == nil {
			break
		}
		defer lease.Pause(running)()
		o.processes = s.processesIn(o.folders)
	}
	for range maxRenewals {
		if err = o.file.lease.Renew(); err == nil || errors.Is(err, lease.ErrLapsed) {
			break
		}
		defer lease.Pause(o.file.lease.Writers())() // They stay paused for the next attempt.
	}
	return err
}

func (s *Set) processesIn(folders []*folder) map[int]process {
	processes, descendants := map[int]process{}, s.descendants()
	for _, f := range folders {
		for _, replica := range s.replicasIn(f) {
			if worker, _ := replica.Process(); worker != 0 {
				for _, pid := range append(descendants[worker], worker) {
					processes[pid] = process{f, replica}
				}
			}
		}
	}
	return processes
}

func (s *Set) replicasIn(f *folder) (replicas []Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, u := range f.users {
		if u.replica != nil {
			replicas = append(replicas, u.replica)
		}
	}
	return replicas
}

// foldersOfWriters returns the folders whose links the writers may be opening.
// A writer that runs elsewhere, or that has come back although its folder has a copy, may be opening any.
func (o opening) foldersOfWriters() (folders []*folder) {
	for _, pid := range o.writers {
		p, known := o.processes[pid]
		if !known || o.file.vainPauses[pid] > 0 {
			return o.folders
		}
		folders = append(folders, p.folder)
	}
	return folders
}

// unshare gives some folders their own copies of a file, and returns how many links it has replaced.
func (s *Set) unshare(file *sharedFile, folders []*folder) (total int, failure error) {
	for _, f := range folders {
		s.withFolder(f, func() {
			count, err := f.tree.unshare(file.info)
			if errors.Is(err, syscall.ENOSPC) {
				s.sharing.cache.RemoveUnused()
				count, err = f.tree.unshare(file.info)
			}
			total, failure = total+count, errors.Join(failure, err)
		})
	}
	return total, failure
}

// refuse deals with writers that would come back to the shared file for ever, because a copy has failed or they are opening
// a link outside their folder. An open cannot be made to fail, so a replica is killed. Any other process gets the file.
func (s *Set) refuse(o opening, failure error) {
	what := fmt.Sprintf("was killed as it opened for writing a file of %s that other working folders share", humanize.IBytes(uint64(o.file.info.Size())))
	for _, pid := range o.writers {
		o.file.vainPauses[pid]++
		switch p, known := o.processes[pid]; {
		case known && failure != nil:
			p.replica.Kill(fmt.Sprintf("%s, because %s could not give it its own (%v); free some space there", what, s.node, failure))
		case o.file.vainPauses[pid] <= maxVainPauses:
		case known:
			p.replica.Kill(what + ", by a path outside its working folder; copy a file of the bundle there, instead of moving or linking it")
		default:
			s.surrender(o.file, cmp.Or(failure, errForeignLink))
		}
	}
}

// surrender lets a writer have a shared file, because it cannot be sent to a copy. Nothing shows which link it is opening,
// so each folder keeps its link, as a file that has been changed. Their replicas may be reading the file, so they are killed first.
func (s *Set) surrender(file *sharedFile, cause error) {
	s.log.WithError(cause).Warn("a process has opened a shared file for writing and cannot be given a copy, so the replicas that have the file are replaced")
	s.sharing.withdraw(file)
	_ = file.lease.Chmod(file.mode | surrendered) // If it fails, the file's hash shows a write once that has been made.
	for _, f := range s.foldersWith(file) {
		for _, replica := range s.replicasIn(f) {
			replica.Kill(surrenderFault)
		}
	}
	file.lease.Close()
}

func isSurrendered(info fs.FileInfo) bool { return info.Mode()&surrendered != 0 }
