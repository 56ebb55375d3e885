package messages

import (
	"cmp"
	"slices"
	"strconv"
)

// Fingerprint returns the first 8 bytes of a blob's SHA-256. That is enough to tell which nodes are likely to have the blob.
func (b *Blob) Fingerprint() uint64 {
	fingerprint, _ := strconv.ParseUint(b.Sha256[:min(16, len(b.Sha256))], 16, 64)
	return fingerprint
}

// LargestBlobs sorts some blobs, the largest first, and returns at most count of them. Ties are broken alike everywhere.
func LargestBlobs(blobs []*Blob, count int) []*Blob {
	slices.SortFunc(blobs, func(a, b *Blob) int { return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Sha256, b.Sha256)) })
	return blobs[:min(count, len(blobs))]
}
