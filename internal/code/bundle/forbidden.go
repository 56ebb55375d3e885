package bundle

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	stateLock = "hotpin.lock"
	stateRule = "the rule on hotpin's own state and backups"
	// backupHeader begins each backup: the header of a gzip stream with no name or time, compressed for speed.
	backupHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x04\xff"
	// backupPartTags are those of entries, left_out, pieces and more.
	backupPartTags = "\x12\x1a\x22\x28"
	boltMagic      = "\xed\xda\x0c\xed"
)

// clusterFileStart matches cluster.json, which has the cluster's tokens.
var clusterFileStart = regexp.MustCompile(`^\{\s*"address":\s*"[^"]*",\s*"http":\s*"[^"]*",\s*"token":`)

// blobStoreMarker matches the name of the file that marks a folder of blobs.
var blobStoreMarker = regexp.MustCompile(`^hotpin-store-[A-Z2-7]{26}$`)

// stateNames are what a cluster keeps in its state folder. They matter only when a function is deployed from that very folder.
var stateNames = []string{stateLock, "token", "cluster.json", "dashboard.html", "cache", "hashes", "locks", "logs", "venvs"}

// forbiddenBy names the rule that keeps a path out of every bundle, whatever the ignore files say. It returns "" if there is none.
func forbiddenBy(path string, info fs.FileInfo) string {
	holds := func(name string) bool { return info.IsDir() && exists(filepath.Join(path, name)) }
	switch {
	case holds("pyvenv.cfg") || holds("conda-meta"):
		return "the rule on virtual environments"
	case holds(stateLock), info.IsDir() && isBlobStore(path),
		slices.Contains(stateNames, info.Name()) && exists(filepath.Join(filepath.Dir(path), stateLock)),
		info.Mode().IsRegular() && isState(path):
		return stateRule
	}
	return ""
}

func isBlobStore(dir string) bool {
	entries, _ := os.ReadDir(dir) // Listing the folder reports a failure.
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return blobStoreMarker.MatchString(entry.Name()) })
}

// isState recognises a store, a backup or a cluster file by its content, since users choose their names.
func isState(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false // Hashing the file reports this.
	}
	defer file.Close()
	head := readAt(file, 0, 28)
	switch {
	case bytes.HasPrefix(head, []byte(backupHeader)):
		return isBackup(file)
	case head[0] == '{':
		return clusterFileStart.Match(readAt(file, 0, 1024))
	case string(head[16:20]) == boltMagic:
		return isStore(file, int64(binary.LittleEndian.Uint32(head[24:])))
	}
	return false
}

// isBackup looks for the start of a BackupPart: its length, a format of any number, and then another of its fields or its end.
func isBackup(file io.Reader) bool {
	start := make([]byte, 16)
	if unpacked, err := gzip.NewReader(file); err == nil {
		_, _ = io.ReadFull(unpacked, start) // An empty backup is shorter.
	}
	size, n := binary.Uvarint(start)
	return n > 0 && start[n] == 0x08 && (size == 2 || strings.IndexByte(backupPartTags, start[n+2]) >= 0)
}

// isStore looks for hotpin's bucket in the root pages that a bbolt file's two meta pages name.
func isStore(file io.ReaderAt, pageSize int64) bool {
	return slices.ContainsFunc([]int64{0, pageSize}, func(meta int64) bool {
		root := int64(binary.LittleEndian.Uint64(readAt(file, meta+32, 8)))
		return string(readAt(file, root*pageSize+32, 6)) == "hotpin"
	})
}

// readAt reads part of a file. Whatever is past the end of the file reads as zeros.
func readAt(file io.ReaderAt, offset int64, length int) []byte {
	data := make([]byte, length)
	_, _ = file.ReadAt(data, offset)
	return data
}
