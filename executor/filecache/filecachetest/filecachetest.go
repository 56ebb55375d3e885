// Package filecachetest stands in for the storage tier in tests of the file cache and its users.
package filecachetest

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// Storage answers GetBundle and GetBlobs. Its zero value is empty.
type Storage struct {
	// BeforeRead, if set, is called before each part of a large file is read, and may fail the read.
	BeforeRead func(ctx context.Context, offset int64) error

	mu        sync.Mutex // Guards the fields below.
	contents  map[string]string
	filesSent int
}

// Add stores a blob.
func (s *Storage) Add(content string) *pb.Blob {
	blob := &pb.Blob{Sha256: bundle.Digest([]byte(content)), Size: uint64(len(content))}
	s.Replace(blob, content)
	return blob
}

// Replace stores some content under the name of a blob, which need not be its own.
func (s *Storage) Replace(blob *pb.Blob, content string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.contents == nil {
		s.contents = map[string]string{}
	}
	s.contents[blob.Sha256] = content
}

// AddBundle stores some files, given by their paths, and returns their bundle's digest.
func (s *Storage) AddBundle(t *testing.T, files map[string]string) string {
	m := &pb.Manifest{}
	for path, content := range files {
		m.Files = append(m.Files, &pb.BundleFile{Path: path, Blob: s.Add(content)})
	}
	encoded, err := bundle.Encode(m)
	require.NoError(t, err)
	return s.Add(string(encoded)).Sha256
}

// FilesSent returns how many blobs GetBlobs has been asked for.
func (s *Storage) FilesSent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.filesSent
}

// Request answers a request.
func (s *Storage) Request(_ context.Context, m *pb.Message) (*pb.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	blobs, response := m.GetGetBlobs().GetBlobs(), &pb.Message{}
	if s.filesSent += len(blobs); blobs == nil {
		blobs = []*pb.Blob{{Sha256: m.GetGetBundle().GetDigest()}}
	}
	for _, blob := range blobs {
		content, found := s.contents[blob.Sha256]
		if !found {
			return nil, pb.Errorf(pb.ErrNotFound, "no blob %s", blob.Sha256)
		}
		value := &pb.Value{Codec: pb.Bytes, Data: []byte(content[:min(len(content), bulk.MinSize)])}
		if len(content) >= bulk.MinSize {
			value = bulk.Attach(&pb.Value{Codec: pb.Bytes, Handle: &pb.Handle{Size: uint64(len(content))}}, source{s, strings.NewReader(content)})
		}
		response.Values = append(response.Values, value)
	}
	return response, nil
}

type source struct {
	storage *Storage
	content io.ReaderAt
}

func (s source) ReadPart(ctx context.Context, offset int64, size int) (*pb.Value, error) {
	if s.storage.BeforeRead != nil {
		if err := s.storage.BeforeRead(ctx, offset); err != nil {
			return nil, err
		}
	}
	part := make([]byte, size)
	_, err := s.content.ReadAt(part, offset)
	return &pb.Value{Codec: pb.Bytes, Data: part}, err
}

func (source) Close() error { return nil }
