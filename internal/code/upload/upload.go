// Package upload puts a bundle's files in a cluster's blob store. It sends only those that the
// store lacks, holds little of them in memory, and does not hash again a file that is unchanged.
// Python's hotpin/_deploy/upload.py does the same.
package upload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const (
	// batchBlobs and batchBytes bound a request, unless it has only one blob.
	batchBlobs = 1024
	batchBytes = 4 << 20
	// parallelism is how many files are hashed at once, and how many requests are under way.
	parallelism = 4
	// renewInterval is well under the time for which the store keeps a blob that has been put or found.
	renewInterval = 10 * time.Minute
)

// Store is a cluster's blob store.
type Store interface {
	// FindBlobs returns those of the blobs that the store lacks.
	FindBlobs(context.Context, *pb.FindBlobs) ([]*pb.Blob, error)
	// PutBlobs stores one value for each blob.
	PutBlobs(context.Context, []*pb.Blob, []*pb.Value) error
}

// Uploader puts bundles in a store.
type Uploader struct {
	Store Store
	// CacheDir is the folder in which hashes are remembered. If it is empty, none are.
	CacheDir string
	// Progress, if set, follows the work.
	Progress *Progress
	// Spared counts the bytes that have not been sent, because the store had them.
	Spared int64
}

// Upload stores a bundle's files and its manifest, and returns the digest that names the bundle.
func (u *Uploader) Upload(ctx context.Context, listing *bundle.Listing) (digest string, err error) {
	if err := listing.CheckSize(); err != nil {
		return "", err
	}
	var files []*file
	for _, f := range listing.Contents() {
		files = append(files, &file{File: f})
	}
	cache := openCache(u.CacheDir, listing)
	if err := u.hash(ctx, files, cache); err != nil {
		return "", err
	}
	manifest, err := manifestOf(files)
	if err != nil {
		return "", err
	}
	err = u.sendMissing(ctx, append(files, manifest))
	if _, changed := errors.AsType[changedError](err); changed {
		cache.remove() // A write through a memory mapping can leave a file's times as they were.
	} else if errors.Is(err, pb.ErrUnavailable) {
		err = fmt.Errorf("nothing was deployed, because the cluster cannot take its code: %w", err)
	}
	return manifest.blob.Sha256, err
}

// hash sets each file's blob.
func (u *Uploader) hash(ctx context.Context, files []*file, cache *cache) error {
	var unknown []*file
	for _, f := range files {
		if f.Origin == "" {
			f.blob = blobOf(f.Content)
		} else if err := f.stat(); err != nil {
			return err
		} else if f.blob = cache.find(f.stamp); f.blob == nil {
			unknown = append(unknown, f)
		}
	}
	if unknown == nil {
		return nil
	}
	cache.awaitTick()
	defer cache.save(files) // An interrupted deploy keeps what it has hashed.
	u.Progress.begin(Hashing, totalSize(unknown))
	return inParallel(ctx, unknown, func(ctx context.Context, f *file) error { return f.hash(ctx, u.Progress) })
}

func manifestOf(files []*file) (*file, error) {
	m := &pb.Manifest{}
	for _, f := range files {
		m.Files = append(m.Files, &pb.BundleFile{Path: f.Path, Blob: f.blob, Executable: f.Executable})
	}
	encoded, err := bundle.Encode(m)
	return &file{File: bundle.File{Content: encoded, Size: int64(len(encoded))}, blob: blobOf(encoded)}, err
}

// sendMissing sends one file for each blob that the store lacks.
func (u *Uploader) sendMissing(ctx context.Context, files []*file) error {
	find, byDigest := &pb.FindBlobs{}, map[string]*file{}
	for _, f := range files {
		if byDigest[f.blob.Sha256] == nil {
			find.Blobs, byDigest[f.blob.Sha256] = append(find.Blobs, f.blob), f
		}
	}
	lacking, err := u.Store.FindBlobs(ctx, find)
	if err != nil {
		return err
	}
	var missing []*file
	for _, blob := range lacking {
		missing = append(missing, byDigest[blob.Sha256])
	}
	u.Spared += totalSize(files) - totalSize(missing)
	defer u.keep(ctx, find)()
	u.Progress.begin(Sending, totalSize(missing))
	return inParallel(ctx, batches(missing), u.sendBatch)
}

// keep has the store keep those of the blobs that it has until stop is called, however long the others take to send.
func (u *Uploader) keep(ctx context.Context, find *pb.FindBlobs) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for {
			select {
			case <-time.After(renewInterval):
				_, _ = u.Store.FindBlobs(ctx, find) // If a blob is lost, the deploy says so.
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

// batches puts small files together, and each large one by itself.
func batches(files []*file) (all [][]*file) {
	var small []*file
	var size int64
	for _, f := range files {
		if f.isLarge() {
			all = append(all, []*file{f})
			continue
		}
		if len(small) == batchBlobs || size+f.Size > batchBytes {
			all, small, size = append(all, small), nil, 0
		}
		small, size = append(small, f), size+f.Size
	}
	if small != nil {
		all = append(all, small)
	}
	return all
}

func (u *Uploader) sendBatch(ctx context.Context, batch []*file) error {
	var blobs []*pb.Blob
	var values []*pb.Value
	defer func() { bulk.Release(values) }()
	for _, f := range batch {
		value, err := f.value(u.Progress)
		if err != nil {
			return err
		}
		blobs, values = append(blobs, f.blob), append(values, value)
	}
	err := u.Store.PutBlobs(ctx, blobs, values)
	if f := batch[0]; err != nil && f.isLarge() && f.Origin != "" && (errors.Is(err, pb.ErrInvalid) || f.hasChanged()) {
		return changedError{f.Origin}
	}
	return err
}

func totalSize(files []*file) (size int64) {
	for _, f := range files {
		size += f.Size
	}
	return size
}

// inParallel calls do for each item, and stops at the first failure.
func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for _, item := range items {
		group.Go(func() error {
			if working.Err() != nil {
				return context.Cause(working)
			}
			return do(working, item)
		})
	}
	return group.Wait()
}
