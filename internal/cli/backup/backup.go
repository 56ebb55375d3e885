// Package backup moves a cluster's state to and from a file: a gzip stream of
// hotpin.v1.BackupPart messages, each after its size as a varint.
package backup

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"google.golang.org/protobuf/encoding/protodelim"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// Store is a running cluster, or a store that is opened directly.
type Store interface {
	Export(ctx context.Context, cursor string) (part *pb.BackupPart, next string, err error)
	Import(ctx context.Context, part *pb.BackupPart, dryRun bool) error
}

// Contents is what a backup holds.
type Contents struct {
	Functions []string
	Calls     int
	Entries   int
	// LeftOut describes the damaged records that the backup lacks.
	LeftOut []string
}

func (c *Contents) add(part *pb.BackupPart) {
	c.LeftOut = append(c.LeftOut, part.LeftOut...)
	for _, entry := range part.Entries {
		switch kind := entry.Kind.(type) {
		case *pb.BackupEntry_Function:
			c.Functions = append(c.Functions, kind.Function.Name)
		case *pb.BackupEntry_Call:
			c.Calls++
		case *pb.BackupEntry_Entry:
			c.Entries++
		}
	}
}

// Write makes a backup that only its owner can read. It replaces an earlier file only once the new one is complete.
func Write(ctx context.Context, from Store, path string) (contents Contents, err error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || (info.Size() > 0 && !isBackup(path))) {
		return contents, fmt.Errorf("%s is there already, and is not a backup; name another file", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return contents, fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer file.Cleanup()                                   //nolint:errcheck // It only removes the temporary file.
	packed, _ := gzip.NewWriterLevel(file, gzip.BestSpeed) // This fails only for an invalid level.
	for cursor, first := "", true; first || cursor != ""; first = false {
		var part *pb.BackupPart
		if part, cursor, err = from.Export(ctx, cursor); err != nil {
			return contents, err
		}
		if _, err := protodelim.MarshalTo(packed, part); err != nil {
			return contents, fmt.Errorf("cannot write %s: %w", path, err)
		}
		contents.add(part)
	}
	if err := packed.Close(); err != nil {
		return contents, fmt.Errorf("cannot write %s: %w", path, err)
	}
	return contents, file.CloseAtomicallyReplace()
}

func isBackup(path string) bool {
	found := errors.New("found a part")
	return errors.Is(read(path, func(*pb.BackupPart) error { return found }), found)
}

// Restore adds what a backup has to a store. It changes nothing if the file is
// damaged or conflicts with the store, and is safe to repeat if it is interrupted.
func Restore(ctx context.Context, to Store, path string) (contents Contents, err error) {
	if err := read(path, func(*pb.BackupPart) error { return nil }); err != nil {
		return contents, err
	}
	if err := read(path, func(part *pb.BackupPart) error { return to.Import(ctx, part, true) }); err != nil {
		return contents, fmt.Errorf("nothing was restored: %w", err)
	}
	err = read(path, func(part *pb.BackupPart) error {
		contents.add(part)
		return to.Import(ctx, part, false)
	})
	if err != nil {
		return contents, fmt.Errorf("only some was restored, and restoring again adds the rest: %w", err)
	}
	return contents, nil
}

func read(path string, take func(*pb.BackupPart) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	damaged := func(err error) error {
		return fmt.Errorf("%s is not a whole file as `hotpin backup` wrote it (%w); copy it again, unchanged, or use another", path, err)
	}
	packed, err := gzip.NewReader(file)
	if err != nil {
		return damaged(err)
	}
	stream := bufio.NewReader(packed)
	for parts := 0; ; parts++ {
		part := &pb.BackupPart{}
		switch err := (protodelim.UnmarshalOptions{MaxSize: 2 * (transport.MaxPayload + pb.BatchSize)}).UnmarshalFrom(stream, part); {
		case errors.Is(err, io.EOF) && parts > 0:
			return nil
		case err != nil:
			return damaged(err)
		case part.Format == 0:
			return damaged(errors.New("it has no format"))
		}
		if err := take(part); err != nil {
			return err
		}
	}
}
