package blobs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

const (
	markerText = "This file shows a hotpin store that its blobs are here. Do not remove it.\n"
	// checkTimeout is how long a member that starts waits for its backend.
	checkTimeout = 5 * time.Second
	// refusalTTL is how long a backend counts as full once it has refused an object.
	refusalTTL = 10 * time.Second
)

// errElsewhere is in the error of a member whose backend is not the one that has the store's objects.
var errElsewhere = errors.New("give every storage member the same --blobs")

// external is the backend outside the engine, and makes sure that every member uses the same one. The engine has
// the name of a marker, which is an object in that backend. So a backend may be moved, or be reached by several names.
type external struct {
	db      *records.DB
	backend Backend // It is nil if this member has none.
	// found is the value under backendKey whose marker this member last found in its backend.
	found atomic.Pointer[string]
	// refusedAt is when the backend last had no room for an object.
	refusedAt atomic.Pointer[time.Time]
}

// CheckBackend returns an error if the store's objects are in another backend than this member's. It changes nothing.
// It accepts a backend that is down, which stops only the requests that need it.
func (s *Store) CheckBackend(ctx context.Context) error {
	binding, used, err := s.external.read(ctx)
	if err != nil || used == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := s.external.check(ctx, binding); errors.Is(err, errElsewhere) {
		return err
	}
	return nil
}

// TryBackend makes sure that this member's backend can be written to, unless the store is known to have worked with a backend of that name.
func (s *Store) TryBackend(ctx context.Context) error {
	binding, used, err := s.external.read(ctx)
	if _, location, _ := strings.Cut(binding, " "); err != nil || used > 0 || location == s.external.backend.String() {
		return err
	}
	_, err = s.external.claim(ctx)
	return err
}

// Space says how much the objects outside the engine take, and whether their backend has just refused one for want of room.
func (s *Store) Space(ctx context.Context) (used int64, full bool, err error) {
	_, used, err = s.external.read(ctx)
	refusedAt := s.external.refusedAt.Load()
	return used, refusedAt != nil && time.Since(*refusedAt) < refusalTTL, err
}

func externalKibibytes(record *pb.StoredBlob) int64 {
	if !record.GetExternal() {
		return 0
	}
	return int64(record.Size >> 10)
}

func (e *external) read(ctx context.Context) (binding string, used int64, err error) {
	err = e.db.Transact(ctx, func(t *records.Txn) error {
		binding, used = string(t.Get(backendKey)), t.Counts(sizeKey)[0]<<10
		return nil
	})
	return binding, used, err
}

// open returns the backend that has the store's objects.
func (e *external) open(ctx context.Context) (Backend, error) {
	binding, _, err := e.read(ctx)
	if err == nil && !e.hasFound(binding) {
		err = e.check(ctx, binding)
	}
	return e.backend, err
}

func (e *external) hasFound(binding string) bool {
	found := e.found.Load()
	return found != nil && *found == binding
}

// recheck looks for the marker again. An object that seems lost may only be on a disk that is no longer mounted.
func (e *external) recheck(ctx context.Context) error {
	binding, _, err := e.read(ctx)
	if err != nil {
		return err
	}
	return e.check(ctx, binding)
}

// check looks for a binding's marker in this member's backend.
func (e *external) check(ctx context.Context, binding string) error {
	marker, location, _ := strings.Cut(binding, " ")
	if e.backend == nil {
		return fmt.Errorf("the store keeps its blobs in %s, and this member has no blob store; %w", location, errElsewhere)
	} else if binding == "" { // The record was damaged, and the next upload writes another.
		return nil
	}
	switch err := e.backend.ReadAt(ctx, marker, make([]byte, 1), 0); {
	case errors.Is(err, fs.ErrNotExist):
		e.found.Store(nil)
		return fmt.Errorf("the store's blobs were written to %s, and are not in %s; %w, or move all the files there. "+
			"If they are lost for good, put a file there that is named %s and has any text", location, e.backend, errElsewhere, marker)
	case err != nil:
		return explain(e.backend, err)
	}
	e.found.Store(&binding)
	return nil
}

// claim makes this member's backend the store's, unless another has objects. It returns the value under backendKey.
// It looks for the marker every time, since an object that is written where a disk should be mounted is gone once that is back.
func (e *external) claim(ctx context.Context) (binding string, err error) {
	before, used, err := e.read(ctx)
	if err != nil {
		return "", err
	}
	if before != "" {
		if err := e.check(ctx, before); used > 0 || !errors.Is(err, errElsewhere) {
			return before, err
		}
	}
	marker := "hotpin-store-" + rand.Text()
	err = e.backend.Write(ctx, marker, int64(len(markerText)), func(w io.Writer) error {
		_, err := io.WriteString(w, markerText)
		return err
	})
	if err != nil {
		return "", explain(e.backend, err)
	}
	var lostRace bool
	err = e.db.Transact(ctx, func(t *records.Txn) error {
		t.MarkUrgent()
		t.MarkProvisional() // The first draft that relies on it is not.
		t.Fetch(backendKey, sizeKey)
		if lostRace = string(t.Get(backendKey)) != before || (before != "" && t.Counts(sizeKey)[0] > 0); !lostRace {
			t.Put(backendKey, records.Raw(marker+" "+e.backend.String()))
		}
		return nil
	})
	if err != nil {
		return "", err
	} else if lostRace {
		_ = e.backend.Remove(ctx, marker) // One that is left does no harm.
	}
	return e.claim(ctx)
}

// explain adds the remedy to a failure of a backend.
func explain(backend Backend, err error) error {
	if _, inEngine := backend.(parts); inEngine || err == nil {
		return err
	} else if errors.Is(err, engine.ErrFull) {
		return fmt.Errorf("the blob store %s failed: %w; free some space for it, or wait until results expire, and try again", backend, err)
	}
	return fmt.Errorf("the blob store %s failed: %w; check that it is up and that --blobs names it, then try again", backend, err)
}

func errNoRoom(size, free int64) error {
	return fmt.Errorf("%w: %s do not fit in the %s that are left", engine.ErrFull, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(max(free, 0))))
}
