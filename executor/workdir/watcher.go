package workdir

import (
	"bytes"
	"encoding/binary"
	"path"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// minWatchedFiles is the number of files from which a bundle is too slow to scan at each start of a replica.
	minWatchedFiles = 256
	// maxTouched bounds the paths that are remembered for a folder. Beyond it, the folder is scanned.
	maxTouched = 4096

	writeEvents = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
)

// watcher learns from inotify which paths of large folders may have changed. It
// reads the kernel's queue when it is asked, so its answer covers every write that has returned.
type watcher struct {
	mu      sync.Mutex // Guards the watcher and every watch.
	fd      int
	watched map[int32]watchedDir // By watch descriptor. It is nil until fd is open.
}

type watchedDir struct {
	watch *watch
	name  string
}

// watch is the watcher's record of one working folder. A nil watch stands for a folder that must always be scanned.
type watch struct {
	descriptors []int32
	touched     map[string]bool // Nil if any path may have changed.
}

// add returns nil if the folder is small, or if the kernel has no watches to spare.
func (w *watcher) add(t *tree) *watch {
	if len(t.manifest.Files) < minWatchedFiles {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watched == nil {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return nil
		}
		w.fd, w.watched = fd, map[int32]watchedDir{}
	}
	added := &watch{touched: map[string]bool{}}
	for _, name := range t.manifest.Dirs {
		descriptor, err := unix.InotifyAddWatch(w.fd, t.path(name), writeEvents)
		if err != nil {
			w.removeLocked(added)
			return nil
		}
		added.descriptors = append(added.descriptors, int32(descriptor))
		w.watched[int32(descriptor)] = watchedDir{added, name}
	}
	return added
}

func (w *watcher) remove(removed *watch) {
	if removed != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.removeLocked(removed)
	}
}

func (w *watcher) removeLocked(removed *watch) {
	for _, descriptor := range removed.descriptors {
		_, _ = unix.InotifyRmWatch(w.fd, uint32(descriptor)) // It fails if the folder has been deleted.
		delete(w.watched, descriptor)
	}
}

// touched returns the paths that may have changed since the last call, or nil if any may have.
func (w *watcher) touched(asked *watch) map[string]bool {
	if asked == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	var buffer [16 << 10]byte
	for full := true; full; {
		n, _ := unix.Read(w.fd, buffer[:])
		full = n > len(buffer)-unix.SizeofInotifyEvent-unix.NAME_MAX-1
		for events := buffer[:max(n, 0)]; len(events) > 0; {
			var event unix.InotifyEvent
			header, _ := binary.Decode(events, binary.NativeEndian, &event)
			end := header + int(event.Len)
			w.note(event, string(bytes.TrimRight(events[header:end], "\x00")))
			events = events[end:]
		}
	}
	touched := asked.touched
	asked.touched = map[string]bool{}
	return touched
}

func (w *watcher) note(event unix.InotifyEvent, name string) {
	switch dir, ok := w.watched[event.Wd]; {
	case event.Mask&unix.IN_Q_OVERFLOW != 0:
		for _, dir := range w.watched {
			dir.watch.touched = nil
		}
	case !ok || dir.watch.touched == nil:
	case name == "" || len(dir.watch.touched) == maxTouched: // An event with no name is about the folder itself.
		dir.watch.touched = nil
	default:
		dir.watch.touched[path.Join(dir.name, name)] = true
	}
}

func (w *watcher) close() {
	if w.watched != nil {
		_ = unix.Close(w.fd)
		w.watched = nil
	}
}
