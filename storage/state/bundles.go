package state

import (
	"context"
	"errors"
	"time"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

var errNoBundle = pb.Errorf(pb.ErrNotFound, "the bundle is missing from storage or damaged; deploy again")

// Bundles is the part of a store that keeps functions' files. A bundle is named by the SHA-256 of its manifest.
type Bundles struct {
	db    *records.DB
	blobs *blobs.Store
}

func (b *Bundles) transact(ctx context.Context, change func(txn) error) error {
	return b.db.Transact(ctx, func(t *records.Txn) error { return change(txn{t}) })
}

// Put makes a bundle of a manifest, which must be in the blob store with all its files. The bundle
// holds those blobs until it is pruned. If one is missing or damaged, the error is [pb.ErrNotFound].
func (b *Bundles) Put(ctx context.Context, digest string) error {
	used, err := b.blobsOf(ctx, digest)
	if err != nil {
		return err
	}
	return b.hold(ctx, digest, used)
}

func (b *Bundles) hold(ctx context.Context, digest string, used []*pb.Blob) error {
	return b.transact(ctx, func(t txn) error { return t.putBundle(digest, used) })
}

func (t txn) putBundle(digest string, used []*pb.Blob) error {
	t.Put(uploadKeys+digest, records.Raw(records.Stamp(t.Now())))
	return blobs.Hold(t.Txn, uploadKeys+digest, used)
}

// blobsOf returns the blobs of a bundle's manifest and files. If the store lacks any, the error is [pb.ErrNotFound].
func (b *Bundles) blobsOf(ctx context.Context, digest string) ([]*pb.Blob, error) {
	encoded, err := b.Manifest(ctx, digest)
	if err != nil {
		return nil, err
	}
	manifest, err := bundle.Parse(encoded)
	if err != nil {
		return nil, err
	}
	files := bundle.Blobs(manifest)
	missing, err := b.blobs.Missing(ctx, files)
	if err != nil {
		return nil, err
	}
	for _, f := range manifest.Files {
		if missing != nil && f.Blob.Sha256 == missing[0].Sha256 {
			return nil, pb.Errorf(pb.ErrNotFound, "the bundle's file %q is missing from storage or damaged; deploy again", f.Path)
		}
	}
	return append(files, &pb.Blob{Sha256: digest, Size: uint64(len(encoded))}), nil
}

// Manifest returns a bundle's encoded manifest, or an error that is [pb.ErrNotFound].
func (b *Bundles) Manifest(ctx context.Context, digest string) ([]byte, error) {
	values, err := b.blobs.Get(ctx, []*pb.Blob{{Sha256: digest}})
	if errors.Is(err, pb.ErrNotFound) || errors.Is(err, pb.ErrInvalid) {
		return nil, errNoBundle
	} else if err != nil {
		return nil, err
	}
	blob := &pb.Blob{Sha256: digest, Size: uint64(values[0].Len())}
	if blob.Size > bundle.MaxManifestSize {
		bulk.Release(values)
		return nil, pb.Errorf(pb.ErrInvalid, "the blob that is named as a bundle is too large to be a hotpin.v1.Manifest")
	}
	if values, err = bulk.Load(ctx, values); errors.Is(err, pb.ErrLost) {
		return nil, errors.Join(errNoBundle, b.blobs.Verify(ctx, []*pb.Blob{blob})) // The next deploy then sends it again.
	} else if err != nil {
		return nil, err
	}
	return values[0].Data, nil
}

// Prune drops the bundles that no function uses, that keep does not name, and that were last put over grace ago.
// Their blobs are then collected, unless something else holds them.
func (b *Bundles) Prune(ctx context.Context, keep []string, grace time.Duration) (err error) {
	for more := true; more; {
		more, err = b.db.Clean(ctx, func(t *records.Txn, limit int) int { return txn{t}.pruneBundles(keep, grace, limit) })
	}
	return err
}

// pruneBundles drops at most limit bundles, and returns how many it dropped. A bundle of many
// files counts as several, since the engine serves nobody else while it releases their blobs.
func (t txn) pruneBundles(keep []string, grace time.Duration, limit int) (dropped int) {
	const heldBytesPerBundle = 4 << 10 // The list of about 60 blobs.
	t.Fetch(catalogKey)                // So that a function stored meanwhile makes this start again.
	used := t.usersOfBundles()
	for _, digest := range keep {
		used[digest] = nil
	}
	for key := range t.Under(uploadKeys) {
		if _, isUsed := used[records.LastPart(key)]; isUsed || string(t.Get(key)) >= records.Stamp(t.Now().Add(-grace)) {
			continue
		}
		dropped += 1 + len(t.Get(blobs.HolderKey(key)))/heldBytesPerBundle
		t.Remove(key)
		if blobs.Release(t.Txn, key); dropped >= limit {
			return limit
		}
	}
	return dropped
}

// usersOfBundles returns, by a bundle's digest, the names of the functions that keep a version with it.
func (t txn) usersOfBundles() map[string][]string {
	users := map[string][]string{}
	for _, f := range t.functions() {
		for _, version := range versionsWithCode(f) {
			users[version.Bundle] = append(users[version.Bundle], f.Name)
		}
	}
	return users
}

// versionsWithCode returns those of a function's stored versions that have a bundle.
func versionsWithCode(f *pb.Function) (versions []*pb.Function) {
	for _, version := range f.Versions() {
		if version.GetBundle() != "" {
			versions = append(versions, version)
		}
	}
	return versions
}
