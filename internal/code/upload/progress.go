package upload

import (
	"io"
	"os"
	"sync"
)

// Stage is what an upload is doing, in a word for people.
type Stage string

// An upload hashes the files that have changed, and then sends those that the store lacks.
const (
	Hashing Stage = "hashing"
	Sending Stage = "sending"
)

// Progress counts the bytes of an upload. It is safe from any goroutine, and a nil one counts nothing.
type Progress struct {
	mu          sync.Mutex // Guards the fields below.
	stage       Stage
	done, total int64
}

// Now returns the present stage, how many of its bytes are done, and how many it has.
func (p *Progress) Now() (stage Stage, done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stage, min(p.done, p.total), p.total // A request that is sent again reads its files again.
}

func (p *Progress) begin(stage Stage, total int64) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stage, p.done, p.total = stage, 0, total
	}
}

func (p *Progress) add(bytes int64) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.done += bytes
	}
}

// follow returns a reader that counts what is read from a file. It hides the
// file, since a store that was given the descriptor would read it uncounted.
func (p *Progress) follow(file *os.File) io.ReaderAt {
	if p == nil {
		return file
	}
	return followedFile{file, p}
}

type followedFile struct {
	*os.File
	progress *Progress
}

func (f followedFile) ReadAt(data []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(data, offset)
	f.progress.add(int64(n))
	return n, err
}
