package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/jobs"
	"github.com/hotpin/hotpin/storage/records"
)

// Export returns the part of a backup that follows a cursor, and the next cursor, which
// is empty at the end. Functions come first, then jobs, entries and access keys. What is damaged is left out, and named.
// Only a backup that starts at [pb.SecretsCursor] has the secrets, and they come before all else.
func (s *Store) Export(ctx context.Context, cursor string) (*pb.BackupPart, string, error) {
	for lost := map[string]bool{}; ; {
		part, next, err := s.exportRecords(ctx, cursor)
		if err != nil {
			return nil, "", err
		}
		var used []*pb.Blob
		for _, entry := range part.Entries {
			used = append(used, entry.Blobs...)
		}
		missing, err := s.Blobs.Missing(ctx, used)
		if err != nil {
			return nil, "", err
		} else if !slices.ContainsFunc(missing, func(blob *pb.Blob) bool { return !lost[blob.Sha256] }) {
			leaveOutUsersOf(missing, part)
			return part, next, nil
		}
		for _, blob := range missing { // Its record may just have changed, so the blob is lost only if the part still uses it.
			lost[blob.Sha256] = true
		}
	}
}

// leaveOutUsersOf removes from a part the entries that use a missing blob, and names them.
func leaveOutUsersOf(missing []*pb.Blob, part *pb.BackupPart) {
	lost := map[string]bool{}
	for _, blob := range missing {
		lost[blob.Sha256] = true
	}
	part.Entries = slices.DeleteFunc(part.Entries, func(entry *pb.BackupEntry) bool {
		if !slices.ContainsFunc(entry.Blobs, func(blob *pb.Blob) bool { return lost[blob.Sha256] }) {
			return false
		}
		switch kind := entry.Kind.(type) {
		case *pb.BackupEntry_Function:
			part.LeftOut = append(part.LeftOut, fmt.Sprintf("the code of the function %s is missing or damaged; deploy it again, or delete it", kind.Function.Name))
		case *pb.BackupEntry_Call:
			part.LeftOut = append(part.LeftOut, fmt.Sprintf("a large argument or the result of the job %s is missing from the blob store or damaged; submit it again, with another key if it had one", kind.Call.Id))
		case *pb.BackupEntry_Entry:
			part.LeftOut = append(part.LeftOut, describeDamage(entryKeys+kind.Entry.Key))
		}
		return true
	})
}

// exportRecords is Export without the check of the blobs.
func (s *Store) exportRecords(ctx context.Context, cursor string) (part *pb.BackupPart, next string, err error) {
	var following string
	switch {
	case strings.HasPrefix(cursor, accessKeys):
		part, next, err = s.exportPage(ctx, accessKeys, cursor, txn.backUpAccessKey)
	case strings.HasPrefix(cursor, secretKeys):
		part, next, err = s.exportPage(ctx, secretKeys, cursor, txn.backUpSecret)
		following = functionKeys
	case strings.HasPrefix(cursor, entryKeys):
		part, next, err = s.exportPage(ctx, entryKeys, cursor, txn.backUpEntry)
		following = accessKeys
	case strings.HasPrefix(cursor, jobs.FirstCursor):
		part, next, err = s.Jobs.Export(ctx, cursor)
		following = entryKeys
	default:
		part, next, err = s.exportPage(ctx, functionKeys, cursor, func(t txn, name string) (*pb.BackupEntry, string) { return s.backUpFunction(ctx, t, name) })
		following = jobs.FirstCursor
	}
	if err != nil {
		return nil, "", err
	}
	part.Format = format
	return part, cmp.Or(next, following), nil
}

// exportPage has backUp convert each of the next records under a prefix. It returns them as a part of a backup, with the key of the next record.
func (s *Store) exportPage(ctx context.Context, prefix, cursor string, backUp func(t txn, name string) (entry *pb.BackupEntry, damage string)) (part *pb.BackupPart, next string, err error) {
	err = s.transact(ctx, func(t txn) error {
		part, next = &pb.BackupPart{}, ""
		size := 0
		for i, key := range t.Between(max(cursor, prefix), records.PastAll(prefix), records.PageSize+1) {
			if i == records.PageSize || size >= pb.BatchSize {
				next = key
				break
			}
			entry, damage := backUp(t, strings.TrimPrefix(key, prefix))
			if entry != nil {
				part.Entries, size = append(part.Entries, entry), size+entry.SizeVT()+int(blobs.TotalSize(entry.Blobs))
			}
			if damage != "" {
				part.LeftOut = append(part.LeftOut, damage)
			}
		}
		return nil
	})
	return part, next, err
}

func (s *Store) backUpFunction(ctx context.Context, t txn, name string) (entry *pb.BackupEntry, damage string) {
	key := functionKey(name)
	f := records.Load[pb.Function](t.Txn, key)
	if t.Damaged(key) {
		return nil, describeDamage(key)
	} else if f == nil {
		return nil, ""
	}
	entry = &pb.BackupEntry{Kind: &pb.BackupEntry_Function{Function: f}}
	listed := map[string]bool{}
	for _, version := range versionsWithCode(f) {
		used, err := s.Bundles.blobsOf(ctx, version.Bundle)
		switch {
		case !errors.Is(err, pb.ErrNotFound):
			t.Fail(err)
		case string(t.Peek(key)[0]) != string(t.Get(key)): // It has just been replaced, and its bundle pruned.
			t.Fail(engine.ErrChanged)
		case version == f:
			return nil, fmt.Sprintf("the code of the function %s is missing or damaged; deploy it again, or delete it", name)
		default:
			damage = fmt.Sprintf("the code of version %d of %s is damaged, so no rollback can return to it; deploy those files again to repair it, or leave it until later deploys drop it", version.Version, name)
		}
		for _, blob := range used {
			if !listed[blob.Sha256] {
				entry.Blobs, listed[blob.Sha256] = append(entry.Blobs, blob), true
			}
		}
	}
	return entry, damage
}

func (t txn) backUpEntry(key string) (_ *pb.BackupEntry, damage string) {
	entry, payload := t.entryWithValue(key)
	if t.Damaged(entryKeys+key, valueKeys+key) {
		return nil, describeDamage(entryKeys + key)
	} else if !t.isLive(entry) || strings.HasPrefix(key, repeatPrefix) {
		return nil, ""
	}
	t.ToWall(entry.Expires)
	return &pb.BackupEntry{Kind: &pb.BackupEntry_Entry{Entry: entry}, Data: payload, Blobs: blobs.UsedByMessage(payload)}, ""
}

// Import stores what a part of a backup has and the store lacks. A dry run only finds out whether it could.
func (s *Store) Import(ctx context.Context, part *pb.BackupPart, dryRun bool) error {
	if part.Format < 1 || part.Format > format {
		return pb.Errorf(pb.ErrInvalid, "the backup has format %d, and this hotpin reads formats up to %d; use the hotpin that wrote it", part.Format, format)
	}
	functions := map[*pb.BackupEntry]*pb.Function{}
	for _, entry := range part.Entries {
		if entry.GetFunction() != nil {
			var err error
			if functions[entry], err = s.importBundles(ctx, entry, dryRun); err != nil {
				return err
			}
		}
	}
	return s.transact(ctx, func(t txn) (err error) {
		for _, entry := range part.Entries {
			switch kind := entry.Kind.(type) {
			case *pb.BackupEntry_Function:
				err = t.importFunction(functions[entry], dryRun)
			case *pb.BackupEntry_Secret:
				err = t.importSecret(kind.Secret)
			case *pb.BackupEntry_Entry:
				if !dryRun { // An entry never conflicts, and its blobs are not there yet.
					err = t.importEntry(kind.Entry, entry.Data)
				}
			case *pb.BackupEntry_AccessKey:
				err = t.importAccessKey(kind.AccessKey)
			case *pb.BackupEntry_Call: // The jobs are imported together, below.
			default:
				err = pb.Errorf(pb.ErrInvalid, "the backup holds something that this hotpin does not know; use the hotpin that wrote it")
			}
			if err != nil {
				return err
			}
		}
		if dryRun {
			t.Discard()
			return nil
		}
		return s.Jobs.Import(t.Txn, part)
	})
}

// importBundles puts the bundles of a function in a backup, unless this is a dry run. It returns the function as it is to be stored.
func (s *Store) importBundles(ctx context.Context, entry *pb.BackupEntry, dryRun bool) (f *pb.Function, err error) {
	f = proto.CloneOf(entry.GetFunction())
	if f.Validate() != nil || (f.Dag == nil && entry.Blobs == nil && bundle.Digest(entry.Data) != f.Bundle) {
		return nil, pb.Errorf(pb.ErrInvalid, "the function %q in the backup is damaged; use another backup", f.Name)
	} else if dryRun {
		return f, nil
	}
	archives := map[string][]byte{bundle.Digest(entry.Data): entry.Data, bundle.Digest(entry.PreviousData): entry.PreviousData}
	for _, version := range versionsWithCode(f) {
		if archive := archives[version.Bundle]; archive != nil {
			version.Bundle, err = s.Bundles.restoreZIP(ctx, archive)
		} else {
			err = s.Bundles.Put(ctx, version.Bundle)
		}
		if err != nil && (version == f || !errors.Is(err, pb.ErrNotFound)) { // A backup leaves out an earlier version's code if that is damaged.
			return nil, fmt.Errorf("restore the code of %s: %w", f.Name, err)
		}
	}
	return f, nil
}

func (t txn) importFunction(f *pb.Function, dryRun bool) error {
	switch stored := records.Load[pb.Function](t.Txn, functionKey(f.Name)); {
	case stored == nil && f.Dag == nil && !dryRun && !t.Has(uploadKeys+f.Bundle):
		return errNoBundle
	case stored == nil:
		t.putFunction(f)
	case stored.DeployId != f.DeployId:
		return pb.Errorf(pb.ErrConflict, "%s is deployed, and is not the deploy that the backup has; remove it with `hotpin delete %[1]s`, or restore into an empty store", f.Name)
	}
	return nil
}

func (t txn) importEntry(backedUp *pb.Entry, payload []byte) error {
	entry := proto.CloneOf(backedUp)
	if t.isLive(t.entry(entry.Key)) {
		return nil
	}
	t.FromWall(entry.Expires)
	t.putEntry(entry, records.Raw(payload))
	return blobs.Hold(t.Txn, valueKeys+entry.Key, blobs.UsedByMessage(payload))
}
