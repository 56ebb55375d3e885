package backup

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protodelim"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// maxPartSize has room for a function of format 1, with the bundles of two versions.
const maxPartSize = 2 * (transport.MaxPayload + pb.BatchSize)

// partWriter writes each part as a gzip member of its own, so that a reader can go straight to it.
type partWriter struct {
	path   string
	file   io.Writer
	packed *gzip.Writer
}

func newPartWriter(path string, file io.Writer) *partWriter {
	packed, _ := gzip.NewWriterLevel(file, gzip.BestSpeed) // This fails only for an invalid level.
	return &partWriter{path, file, packed}
}

func (w *partWriter) write(part *pb.BackupPart) error {
	w.packed.Reset(w.file)
	_, err := protodelim.MarshalTo(w.packed, part)
	if err = errors.Join(err, w.packed.Close()); err != nil {
		return fmt.Errorf("cannot write %s: %w", w.path, err)
	}
	return nil
}

// partReader reads the parts of a backup. A file of format 1 has them all in one gzip member.
type partReader struct {
	path    string
	section *io.SectionReader
	input   *bufio.Reader
	packed  gzip.Reader
	member  *bufio.Reader // It is nil until the first member is open.
	// offset is where in the file the member of the latest part starts.
	offset int64
}

func newPartReader(path string, file io.ReaderAt, offset int64) *partReader {
	section := io.NewSectionReader(file, 0, math.MaxInt64)
	_, _ = section.Seek(offset, io.SeekStart) // This fails only for a negative offset.
	return &partReader{path: path, section: section, input: bufio.NewReaderSize(section, 64<<10)}
}

// next returns [io.EOF] after the last part.
func (r *partReader) next() (*pb.BackupPart, error) {
	part, err := r.decode()
	switch {
	case err == nil && part.Format == 0:
		return nil, r.damaged(errors.New("it has no format"))
	case err != nil && (!errors.Is(err, io.EOF) || r.member == nil):
		return nil, r.damaged(err)
	}
	return part, err
}

func (r *partReader) damaged(cause error) error {
	return fmt.Errorf("%s is not a whole file as `hotpin backup` wrote it (%w); copy it again, unchanged, or use another", r.path, cause)
}

func (r *partReader) decode() (*pb.BackupPart, error) {
	for part := (&pb.BackupPart{}); ; {
		if r.member != nil {
			if err := (protodelim.UnmarshalOptions{MaxSize: maxPartSize}).UnmarshalFrom(r.member, part); !errors.Is(err, io.EOF) {
				return part, err
			}
		}
		read, _ := r.section.Seek(0, io.SeekCurrent)
		r.offset = read - int64(r.input.Buffered())
		if err := r.packed.Reset(r.input); err != nil {
			return nil, err
		}
		r.packed.Multistream(false)
		r.member = bufio.NewReader(&r.packed)
	}
}

// atEndOfMember reports whether the latest part was the last of its gzip member.
func (r *partReader) atEndOfMember() bool {
	_, err := r.member.Peek(1)
	return errors.Is(err, io.EOF)
}
