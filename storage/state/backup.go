package state

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/bundle"
	pb "github.com/hotpin/hotpin/messages"
)

// backupFormat is the only one that this release reads and writes.
const backupFormat = 1

// Export returns the part of a backup that follows a cursor, and the next
// cursor, which is empty at the end. Functions come before the calls that need them.
func (s *Store) Export(ctx context.Context, cursor string) (part *pb.BackupPart, next string, err error) {
	err = s.transact(ctx, func(t *txn) error {
		var prefix string
		var entry func(string) (*pb.BackupEntry, error)
		switch {
		case strings.HasPrefix(cursor, entryKeys):
			prefix, entry, next = entryKeys, t.backUpEntry, ""
		case strings.HasPrefix(cursor, callKeys):
			prefix, entry, next = callKeys, t.backUpCall, entryKeys
		default:
			prefix, entry, next = functionKeys, t.backUpFunction, callKeys
		}
		part = &pb.BackupPart{Format: backupFormat}
		size := 0
		for i, key := range t.between(max(cursor, prefix), pastAll(prefix), pageSize+1) {
			if i == pageSize || size >= pb.BatchSize {
				next = key
				break
			}
			if e, err := entry(strings.TrimPrefix(key, prefix)); err != nil {
				return err
			} else if e != nil {
				part.Entries, size = append(part.Entries, e), size+e.SizeVT()
			}
		}
		return nil
	})
	return part, next, err
}

func (t *txn) backUpFunction(name string) (*pb.BackupEntry, error) {
	f := load[pb.Function](t, functionKeys+name)
	if f == nil {
		return nil, nil
	}
	entry := &pb.BackupEntry{Kind: &pb.BackupEntry_Function{Function: f}, Data: t.bundle(f.Bundle)}
	if f.Dag == nil && entry.Data == nil {
		return nil, pb.Errorf(pb.ErrConflict, "the bundle of %s is missing or damaged; unless it was deployed just now, deploy or delete it, then try again", f.Name)
	}
	if previous := f.Previous.GetBundle(); previous != f.Bundle {
		entry.PreviousData = t.bundle(previous)
	}
	return entry, nil
}

func (t *txn) backUpCall(id string) (*pb.BackupEntry, error) {
	call, payload := loadWithPayload[pb.DurableCall](t, callKeys+id, payloadKeys+id)
	if call == nil || t.expired(call) {
		return nil, nil
	}
	t.toWall(call.Due, call.Expires)
	return &pb.BackupEntry{Kind: &pb.BackupEntry_Call{Call: call}, Data: payload}, nil
}

func (t *txn) backUpEntry(key string) (*pb.BackupEntry, error) {
	entry, payload := loadWithPayload[pb.Entry](t, entryKeys+key, valueKeys+key)
	if !t.isLive(entry) || strings.HasPrefix(key, repeatPrefix) {
		return nil, nil
	}
	t.toWall(entry.Expires)
	return &pb.BackupEntry{Kind: &pb.BackupEntry_Entry{Entry: entry}, Data: payload}, nil
}

// Import stores what a part of a backup has and the store lacks. A dry run only finds out whether it could.
func (s *Store) Import(ctx context.Context, part *pb.BackupPart, dryRun bool) error {
	if part.Format != backupFormat {
		return pb.Errorf(pb.ErrInvalid, "the backup has format %d, and this hotpin reads format %d; use the hotpin that wrote it", part.Format, backupFormat)
	}
	return s.transact(ctx, func(t *txn) (err error) {
		for _, entry := range part.Entries {
			switch kind := entry.Kind.(type) {
			case *pb.BackupEntry_Function:
				err = t.importFunction(kind.Function, entry.Data, entry.PreviousData)
			case *pb.BackupEntry_Call:
				t.importCall(kind.Call, entry.Data)
			case *pb.BackupEntry_Entry:
				t.importEntry(kind.Entry, entry.Data)
			default:
				err = pb.Errorf(pb.ErrInvalid, "the backup holds something that this hotpin does not know; use the hotpin that wrote it")
			}
			if err != nil {
				return err
			}
		}
		if dryRun {
			clear(t.changes)
		}
		return nil
	})
}

func (t *txn) importFunction(f *pb.Function, archives ...[]byte) error {
	if f.Validate() != nil || (f.Dag == nil && bundle.Digest(archives[0]) != f.Bundle) {
		return pb.Errorf(pb.ErrInvalid, "the function %q in the backup is damaged; use another backup", f.Name)
	}
	switch stored := load[pb.Function](t, functionKeys+f.Name); {
	case stored == nil:
		for _, archive := range archives {
			if len(archive) > 0 {
				t.putBundle(archive)
			}
		}
		t.putFunction(f)
	case stored.DeployId != f.DeployId:
		return pb.Errorf(pb.ErrConflict, "%s is deployed, and is not the deploy that the backup has; remove it with `hotpin delete %[1]s`, or restore into an empty store", f.Name)
	}
	return nil
}

func (t *txn) importEntry(backedUp *pb.Entry, payload []byte) {
	if entry := proto.CloneOf(backedUp); !t.isLive(t.entry(entry.Key)) {
		t.fromWall(entry.Expires)
		t.putEntry(entry, raw(payload))
	}
}

func (t *txn) importCall(backedUp *pb.DurableCall, payload []byte) {
	if t.call(backedUp.Id) != nil {
		return
	}
	call := proto.CloneOf(backedUp)
	t.fromWall(call.Due, call.Expires)
	if t.saveWith(call, raw(payload)); call.State == pb.DurableRunning {
		t.retry(call, "it was running when its backup was made")
	}
}
