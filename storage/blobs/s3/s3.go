// Package s3 keeps the blob store's objects in a bucket of S3, or of anything compatible.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"sync"

	"github.com/minio/minio-go/v7"

	"github.com/hotpin/hotpin/storage/engine"
)

const (
	// minPartSize is about how much memory an upload takes. A part is larger only if the object would have more than maxParts.
	minPartSize = 8 << 20
	maxParts    = 10_000
)

// Bucket is the objects under one prefix of a bucket. Its methods are those of [blobs.Backend].
type Bucket struct {
	client         *minio.Client
	bucket, prefix string
	name           string
}

func (b *Bucket) String() string { return b.name }

func (b *Bucket) key(name string) string { return path.Join(b.prefix, name) }

// Write implements [blobs.Backend].
func (b *Bucket) Write(ctx context.Context, name string, size int64, fill func(io.Writer) error) error {
	var filling sync.WaitGroup
	reader, writer := io.Pipe()
	var unfilled error
	filling.Go(func() {
		unfilled = fill(writer)
		_ = writer.CloseWithError(unfilled) // It never fails.
	})
	err := b.put(ctx, b.key(name), reader, size)
	if err == nil {
		_, _ = io.Copy(io.Discard, reader) // This waits for the end, which is where fill may find its data damaged.
	}
	_ = reader.Close()
	filling.Wait()
	return cmp.Or(translate(err), unfilled)
}

func (b *Bucket) put(ctx context.Context, key string, data io.Reader, size int64) error {
	// With the MD5, the server refuses a part that was changed on the way, and the library keeps each part so that it can send it again.
	options := minio.PutObjectOptions{PartSize: uint64(max(minPartSize, size/maxParts+1)), SendContentMd5: true, DisableContentSha256: true}
	_, err := b.client.PutObject(ctx, b.bucket, key, data, size, options)
	return err
}

// ReadAt implements [blobs.Backend].
func (b *Bucket) ReadAt(ctx context.Context, name string, buffer []byte, offset int64) error {
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+int64(len(buffer))-1); err != nil {
		return err
	}
	body, info, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.bucket, b.key(name), options)
	if err != nil {
		return translate(err)
	}
	defer body.Close()
	if info.Size >= 0 && info.Size < int64(len(buffer)) {
		return fmt.Errorf("%w: the object is shorter than it was written", fs.ErrNotExist)
	}
	_, err = io.ReadFull(body, buffer)
	return err
}

// Remove implements [blobs.Backend].
func (b *Bucket) Remove(ctx context.Context, name string) error {
	// The parts of an upload that was cut off are billed until it is aborted. Not every server or key can list those.
	_ = b.client.RemoveIncompleteUpload(ctx, b.bucket, b.key(name))
	if err := translate(b.client.RemoveObject(ctx, b.bucket, b.key(name), minio.RemoveObjectOptions{})); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// translate marks the failures that the blob store acts on.
func translate(err error) error {
	switch refusal, _ := errors.AsType[minio.ErrorResponse](err); {
	case refusal.Code == minio.NoSuchKey, refusal.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return fmt.Errorf("%w (%w)", fs.ErrNotExist, err)
	case refusal.StatusCode == http.StatusInsufficientStorage, refusal.Code == "QuotaExceeded":
		return fmt.Errorf("%w (%w)", engine.ErrFull, err)
	}
	return err
}
