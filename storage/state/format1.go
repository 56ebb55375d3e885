package state

import (
	"context"
	"maps"
	"slices"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// oldBundleKeys had the bundles of format 1: under bundle/SHA256, the ZIP archive with that hash. Functions and upload/ keys named it by that hash.
const oldBundleKeys = "bundle/"

// migrate converts the bundles of format 1, and returns how many it converted. Each is replaced
// in one transaction, along with the functions that name it, so any storage member can go on after an interruption.
func (b *Bundles) migrate(ctx context.Context, progress func(converted int)) (converted int, err error) {
	keys, users, err := b.listOld(ctx)
	for ; converted < len(keys) && err == nil; converted++ {
		progress(converted)
		old := records.LastPart(keys[converted])
		err = b.migrateOne(ctx, old, users[old])
	}
	return converted, err
}

// listOld returns the keys of the bundles of format 1, and by each bundle's digest the functions that use it.
func (b *Bundles) listOld(ctx context.Context) (keys []string, users map[string][]string, err error) {
	err = b.transact(ctx, func(t txn) error {
		if keys = slices.Collect(t.Under(oldBundleKeys)); keys != nil {
			users = t.usersOfBundles()
		}
		return nil
	})
	return keys, users, err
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

// growth is about how many more bytes something takes in format 2.
type growth struct {
	// inEngine is the most by which the engine grows at any step. Each archive makes room for the next as it is removed.
	inEngine int64
	// outside is what goes to the folder or the bucket.
	outside int64
}

// oldGrowth measures the bundles of format 1 as they will be unpacked. It changes nothing.
func (b *Bundles) oldGrowth(ctx context.Context) (g growth, err error) {
	keys, users, err := b.listOld(ctx)
	if err != nil {
		return g, err
	}
	var inEngine int64
	for _, key := range keys {
		old := records.LastPart(key)
		archive, err := b.oldArchive(ctx, old)
		if err != nil {
			return g, err
		}
		if archive != nil && users[old] != nil {
			for _, blob := range blobsOfArchive(archive) { // A file that two bundles share is written twice, and the first copy is collected later.
				inside, outside := b.blobs.Needs(blob)
				inEngine, g.outside = inEngine+inside, g.outside+outside
			}
		}
		g.inEngine = max(g.inEngine, inEngine)
		inEngine -= int64(len(archive))
	}
	return g, nil
}

// blobsOfArchive returns the blobs that [Bundles.unzipStored] would put. That of the manifest has only its size.
func blobsOfArchive(archive []byte) []*pb.Blob {
	manifest, _, err := bundle.ReadZIP(archive)
	if err != nil {
		return []*pb.Blob{{Size: uint64(len(archive))}}
	}
	bySum := map[string]*pb.Blob{"": {Size: uint64(manifest.SizeVT())}}
	for _, f := range manifest.Files {
		bySum[f.Blob.Sha256] = f.Blob
	}
	return slices.Collect(maps.Values(bySum))
}
