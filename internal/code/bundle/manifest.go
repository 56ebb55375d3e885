package bundle

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// MaxManifestSize is more than the encoding of any manifest that is within the limits.
const MaxManifestSize = 2 * limit.BundleFiles * (limit.PathBytes + 128)

// LargeFileSize is the size from which a file is worth sharing between working folders, and worth placing a replica beside.
const LargeFileSize = 4 << 20

var (
	validDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

	errTooMany = pb.Errorf(pb.ErrTooLarge, "the bundle has over %d files or folders; leave out what the function does not need", limit.BundleFiles)
)

// Encode sorts a manifest, checks it as [Parse] does, and returns its encoding, whose [Digest] names the bundle.
func Encode(m *pb.Manifest) ([]byte, error) {
	slices.SortFunc(m.Files, byPath)
	slices.Sort(m.EmptyFolders)
	if err := check(m); err != nil {
		return nil, err
	}
	return m.MarshalVT()
}

// Parse decodes a manifest. It returns only one that is within the limits, and whose files can all be written
// to an empty folder: each path is clean, stays inside the folder, and is named once, and no file stands
// where a folder must. Each blob has a well-formed SHA-256, and blobs with the same one have the same size.
func Parse(encoded []byte) (*pb.Manifest, error) {
	if countFields(encoded) > 2*limit.BundleFiles { // Each may decode to a hundred times its size.
		return nil, errTooMany
	}
	m := &pb.Manifest{}
	if err := m.UnmarshalVT(encoded); err != nil {
		return nil, pb.Errorf(pb.ErrInvalid, "the bundle's manifest is not a hotpin.v1.Manifest: %v", err)
	}
	if err := check(m); err != nil {
		return nil, err
	}
	return m, nil
}

// Blobs returns the blobs of a manifest's files, each once.
func Blobs(m *pb.Manifest) []*pb.Blob {
	var blobs []*pb.Blob
	seen := map[string]bool{}
	for _, f := range m.Files {
		if !seen[f.Blob.Sha256] {
			blobs, seen[f.Blob.Sha256] = append(blobs, f.Blob), true
		}
	}
	return blobs
}

// LargestFiles returns the blobs of a manifest's few largest files, of those that are large.
func LargestFiles(m *pb.Manifest) []*pb.Blob {
	const count = 8
	return pb.LargestBlobs(slices.DeleteFunc(Blobs(m), func(b *pb.Blob) bool { return b.Size < LargeFileSize }), count)
}

func byPath(a, b *pb.BundleFile) int { return strings.Compare(a.Path, b.Path) }

// countFields counts the fields of an encoded message, up to the first that is malformed.
func countFields(encoded []byte) (count int) {
	for {
		_, _, size := protowire.ConsumeField(encoded)
		if size < 0 {
			return count
		}
		encoded, count = encoded[size:], count+1
	}
}

func check(m *pb.Manifest) error {
	if !slices.IsSortedFunc(m.Files, byPath) {
		return pb.Errorf(pb.ErrInvalid, "the files of the bundle's manifest must be in the order of their paths")
	}
	if err := checkPaths(m); err != nil {
		return err
	}
	return checkBlobs(m.Files)
}

func checkPaths(m *pb.Manifest) error {
	names := slices.Clone(m.EmptyFolders)
	for _, f := range m.Files {
		names = append(names, f.Path)
	}
	named, parents := map[string]bool{}, map[string]bool{".": true}
	for _, name := range names {
		if len(name) > limit.PathBytes || name == "." || !fs.ValidPath(name) || strings.Contains(name, "\x00") {
			return errBadPath(name)
		} else if named[name] {
			return pb.Errorf(pb.ErrInvalid, "the bundle holds %q twice; leave one out", name)
		}
		named[name] = true
		for folder := path.Dir(name); !parents[folder]; folder = path.Dir(folder) {
			parents[folder] = true
		}
		if max(len(m.Files), len(parents)+len(m.EmptyFolders)) > limit.BundleFiles {
			return errTooMany
		}
	}
	for _, name := range names {
		if parents[name] {
			return pb.Errorf(pb.ErrInvalid, "the bundle has paths beneath %q, which it lists as a file or an empty folder; leave one or the other out", name)
		}
	}
	return nil
}

func errBadPath(name string) error {
	return pb.Errorf(pb.ErrInvalid, `the bundle holds %.200q; a path must stay inside its folder, look like "lib/util.py", and have at most %d bytes`, name, limit.PathBytes)
}

func checkBlobs(files []*pb.BundleFile) error {
	room, sizes := uint64(limit.BundleBytes), map[string]uint64{}
	for _, f := range files {
		digest, size := f.Blob.GetSha256(), f.Blob.GetSize()
		switch other, seen := sizes[digest]; {
		case !validDigest.MatchString(digest):
			return pb.Errorf(pb.ErrInvalid, "in the bundle, %q has the SHA-256 %.70q, which must be 64 hexadecimal digits in lower case", f.Path, digest)
		case seen && other != size:
			return pb.Errorf(pb.ErrInvalid, "in the bundle, %q has the SHA-256 of a file of another size", f.Path)
		case size > room:
			return pb.Errorf(pb.ErrTooLarge, "the bundle's files have over %s; have the function fetch its data as it loads", humanize.IBytes(limit.BundleBytes))
		}
		room, sizes[digest] = room-size, size
	}
	return nil
}
