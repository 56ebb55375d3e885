package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/executor/filecache"
	"github.com/hotpin/hotpin/executor/workdir"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/python"
)

// maxFetches bounds the fetches for one working folder. There is more than one if a file leaves the cache before the folder has it.
const maxFetches = 4

// writeWorker empties dir, writes the source of the Python worker there, and returns the file to run.
func writeWorker(dir string) (string, error) {
	sources, err := filepath.Abs(filepath.Join(dir, "python"))
	if err = errors.Join(err, os.RemoveAll(dir), os.CopyFS(sources, python.Files)); err != nil {
		return "", fmt.Errorf("prepare the executor's cache: %w", err)
	}
	return filepath.Join(sources, python.WorkerFile), nil
}

// Fetch gets the function's working folder ready, with any files that the node lacks. It goes on for as long as those keep arriving.
func (l *Launch) Fetch(ctx context.Context) error {
	f, config := l.function, l.launcher.config
	notices := newOutputRelay(l.spec.Pin, config.Node, config.Notify)
	version := workdir.Version{Function: f.Name, Number: f.Version, DeployID: f.DeployId, Report: func(wrote string) {
		notices.send([]string{"[hotpin: " + f.Name + " " + l.spec.Secrets.Replace(wrote) + "]"})
	}}
	var found bool
	if l.folder, found = config.Folders.Find(version, l.spec.Replica); !found {
		if err := l.makeFolder(ctx, version); err != nil {
			return cmp.Or(context.Cause(ctx), l.explainFetch(err))
		}
	}
	l.releases = append(l.releases, l.folder.Release)
	return nil
}

func (l *Launch) makeFolder(ctx context.Context, version workdir.Version) error {
	defer borrowProcessor()()
	config := l.launcher.config
	bundle, err := workdir.LoadBundle(ctx, config.Files, l.function.Bundle)
	if err != nil {
		return err
	}
	defer bundle.Hold()()
	for fetches, madeRoom := 1, false; ; fetches++ {
		began := time.Now()
		err := bundle.Fetch(ctx)
		if l.fetchTime += time.Since(began); err == nil {
			l.folder, err = config.Folders.Get(version, bundle, l.spec.Replica)
		}
		switch {
		case errors.Is(err, syscall.ENOSPC) && !madeRoom:
			madeRoom = true
			l.launcher.templates.endIdle()
			config.Folders.RemoveIdle()
			if _, cacheIsShort := errors.AsType[filecache.NoRoomError](err); !cacheIsShort { // The cache makes room for itself.
				config.Files.RemoveUnused()
			}
		case !errors.Is(err, fs.ErrNotExist) || fetches >= maxFetches:
			return err
		}
	}
}

func (l *Launch) explainFetch(err error) error {
	config := l.launcher.config
	if _, explained := errors.AsType[*pb.Error](err); explained {
		return err
	} else if shortage, ok := errors.AsType[filecache.NoRoomError](err); ok {
		return pb.Errorf(pb.ErrLoadFailed, "the executor has no room for the function's bundle: %v on %s; free some space on the disk of %s", shortage, config.Node, config.Files.Dir())
	} else if errors.Is(err, syscall.ENOSPC) {
		return pb.Errorf(pb.ErrLoadFailed, "the executor has no room for the function's bundle; free some space on the disk of %s on %s", config.Folders.Dir(), config.Node)
	}
	return pb.Errorf(pb.ErrLoadFailed, "%v", err)
}
