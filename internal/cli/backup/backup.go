// Package backup moves a cluster's state to and from a file: a gzip stream of hotpin.v1.BackupPart
// messages, each after its size as a varint. It holds only a few parts of a blob at a time.
package backup

import (
	"context"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// Store is a running cluster, or a store that is opened directly.
type Store interface {
	Export(ctx context.Context, cursor string) (part *pb.BackupPart, next string, err error)
	Import(ctx context.Context, part *pb.BackupPart, dryRun bool) error
	FindBlobs(ctx context.Context, find *pb.FindBlobs) (missing []*pb.Blob, err error)
	PutBlobs(ctx context.Context, blobs []*pb.Blob, values []*pb.Value) error
	// GetBlobs returns large values as handles, which the caller must release.
	GetBlobs(ctx context.Context, blobs []*pb.Blob) ([]*pb.Value, error)
}

// Contents is what a backup holds.
type Contents struct {
	Functions []string
	Calls     int
	Entries   int
	Secrets   []string
	// MissingSecrets are those that its functions list, and that it does not have.
	MissingSecrets []string
	// AccessKeys counts the keys, of which it has only hashes.
	AccessKeys int
	// LeftOut describes the damaged records that the backup lacks.
	LeftOut []string
}

func (c *Contents) add(part *pb.BackupPart) {
	c.LeftOut = append(c.LeftOut, part.LeftOut...)
	for _, entry := range part.Entries {
		switch kind := entry.Kind.(type) {
		case *pb.BackupEntry_Function:
			c.Functions = append(c.Functions, kind.Function.Name)
			for _, name := range kind.Function.Options.GetSecrets() {
				if !slices.Contains(c.Secrets, name) && !slices.Contains(c.MissingSecrets, name) { // The secrets come before the functions.
					c.MissingSecrets = append(c.MissingSecrets, name)
				}
			}
		case *pb.BackupEntry_Secret:
			c.Secrets = append(c.Secrets, kind.Secret.Name)
		case *pb.BackupEntry_AccessKey:
			c.AccessKeys++
		case *pb.BackupEntry_Call:
			c.Calls++
		case *pb.BackupEntry_Entry:
			c.Entries++
		}
	}
}

// batches returns the distinct blobs of a part's entries, in groups that one request can move.
func batches(part *pb.BackupPart) (groups [][]*pb.Blob) {
	const maxBlobs = 1024
	seen, size := map[string]bool{}, uint64(0)
	for _, entry := range part.Entries {
		for _, blob := range entry.Blobs {
			if seen[blob.Sha256] {
				continue
			} else if groups == nil || len(groups[len(groups)-1]) == maxBlobs || size+blob.Size > pb.BatchSize {
				groups, size = append(groups, nil), 0
			}
			groups[len(groups)-1], size, seen[blob.Sha256] = append(groups[len(groups)-1], blob), size+blob.Size, true
		}
	}
	return groups
}
