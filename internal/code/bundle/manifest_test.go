package bundle

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// manifestOf returns a manifest of files that each hold their own path. A path that ends in a slash is an empty folder.
func manifestOf(paths ...string) *pb.Manifest {
	m := &pb.Manifest{}
	for _, path := range paths {
		if folder, ok := strings.CutSuffix(path, "/"); ok {
			m.EmptyFolders = append(m.EmptyFolders, folder)
		} else {
			m.Files = append(m.Files, &pb.BundleFile{Path: path, Blob: &pb.Blob{Sha256: Digest([]byte(path)), Size: uint64(len(path))}})
		}
	}
	return m
}

func TestAManifestHasOneEncoding(t *testing.T) {
	m := manifestOf("b", "z/", "a/é", "y/")
	m.Files[0].Executable = true
	encoded, err := Encode(m)
	require.NoError(t, err)
	digestOf := func(text string) string { return hex.EncodeToString([]byte(Digest([]byte(text)))) }
	assert.Equal(t, "0a4c0a04612fc3a912440a40"+digestOf("a/é")+"1004"+"0a4b0a016212440a40"+digestOf("b")+"10011801"+"120179"+"12017a", hex.EncodeToString(encoded))
	parsed, err := Parse(encoded)
	require.NoError(t, err)
	assert.True(t, proto.Equal(m, parsed))
}

func TestAManifestIsRefused(t *testing.T) {
	withBlobs := func(a, b *pb.Blob) *pb.Manifest {
		return &pb.Manifest{Files: []*pb.BundleFile{{Path: "a", Blob: a}, {Path: "b", Blob: b}}}
	}
	var deep []string
	for i := range limit.BundleFiles / 100 {
		deep = append(deep, fmt.Sprintf("%03d%s", i, strings.Repeat("/a", 101)))
	}
	one, two := Digest([]byte("1")), Digest([]byte("2"))
	for _, c := range []struct {
		manifest *pb.Manifest
		says     string
	}{
		{manifestOf("../a"), "must stay inside"},
		{manifestOf("/a"), "must stay inside"},
		{manifestOf("../"), "must stay inside"},
		{manifestOf("a//b"), "must stay inside"},
		{manifestOf("."), "must stay inside"},
		{manifestOf(""), "must stay inside"},
		{manifestOf("a\x00"), "must stay inside"},
		{manifestOf("\xff"), "must stay inside"},
		{manifestOf(strings.Repeat("a", limit.PathBytes+1)), "at most 1024 bytes"},
		{manifestOf("b", "a"), "in the order"},
		{manifestOf("a", "a"), `"a" twice`},
		{manifestOf("a", "a/"), `"a" twice`},
		{manifestOf("a", "a.py", "a/b/c"), `paths beneath "a"`},
		{manifestOf("a", "a/b/"), `paths beneath "a"`},
		{manifestOf(deep...), "over 50000 files or folders"},
		{withBlobs(nil, nil), "64 hexadecimal digits"},
		{withBlobs(&pb.Blob{Sha256: "../" + one[3:]}, nil), "64 hexadecimal digits"},
		{withBlobs(&pb.Blob{Sha256: one, Size: 1}, &pb.Blob{Sha256: one, Size: 2}), "another size"},
		{withBlobs(&pb.Blob{Sha256: one, Size: 1}, &pb.Blob{Sha256: two, Size: math.MaxUint64}), "over 1.0 TiB"},
	} {
		_, err := Parse(pb.Pack(c.manifest).Data)
		require.ErrorContains(t, err, c.says)
	}
	_, err := Parse(bytes.Repeat([]byte{0x0a, 0}, 2*limit.BundleFiles+1))
	require.ErrorIs(t, err, pb.ErrTooLarge)
	_, err = Parse([]byte("PK\x03\x04"))
	require.ErrorContains(t, err, "is not a hotpin.v1.Manifest")
}
