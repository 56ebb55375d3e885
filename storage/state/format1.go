package state

import (
	"context"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// oldBundleKeys had the bundles of format 1: under bundle/SHA256, the ZIP archive with that hash. Functions and upload/ keys named it by that hash.
const oldBundleKeys = "bundle/"

// migrate converts the bundles of format 1, and returns how many it converted. Each is replaced
// in one transaction, along with the functions that name it, so any storage member can go on after an interruption.
func (b *Bundles) migrate(ctx context.Context, progress func(converted int)) (converted int, err error) {
	var keys []string
	var users map[string][]string
	err = b.transact(ctx, func(t txn) error {
		if keys = slices.Collect(t.Under(oldBundleKeys)); keys != nil {
			users = t.usersOfBundles()
		}
		return nil
	})
	for ; converted < len(keys) && err == nil; converted++ {
		progress(converted)
		old := records.LastPart(keys[converted])
		err = b.migrateOne(ctx, old, users[old])
	}
	return converted, err
}

// migrateOne converts a bundle that some functions use. It only removes one that is unused or damaged.
func (b *Bundles) migrateOne(ctx context.Context, old string, users []string) error {
	archive, err := b.oldArchive(ctx, old)
	if err != nil {
		return err
	}
	var digest string
	var used []*pb.Blob
	if archive != nil && users != nil {
		if digest, used, err = b.unzipStored(ctx, archive); err != nil {
			return err
		}
	}
	return b.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		if t.Remove(oldBundleKeys+old, uploadKeys+old); digest == "" {
			return nil
		}
		for _, name := range users {
			f := records.Load[pb.Function](t.Txn, functionKey(name))
			for _, version := range versionsWithCode(f) {
				if version.Bundle == old {
					version.Bundle = digest
					t.putFunction(f)
				}
			}
		}
		return t.putBundle(digest, used)
	})
}

// oldArchive returns an archive of format 1, or nil if it is damaged or another member has converted it.
func (b *Bundles) oldArchive(ctx context.Context, digest string) (archive []byte, err error) {
	err = b.transact(ctx, func(t txn) error {
		archive = t.Peek(oldBundleKeys + digest)[0]
		return nil
	})
	return archive, err
}

// oldSizes returns the total size of the bundles of format 1, and the size of the largest.
func (b *Bundles) oldSizes(ctx context.Context) (total, largest int64, err error) {
	var keys []string
	err = b.transact(ctx, func(t txn) error {
		keys = slices.Collect(t.Under(oldBundleKeys))
		return nil
	})
	for i := 0; i < len(keys) && err == nil; i++ {
		var archive []byte
		archive, err = b.oldArchive(ctx, records.LastPart(keys[i]))
		total, largest = total+int64(len(archive)), max(largest, int64(len(archive)))
	}
	return total, largest, err
}
