package bolt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/hotpin/hotpin/storage/engine"
)

// This file reads bbolt's format directly. bbolt's own check looks each key up
// several times, and neither it nor a cursor can go on past a bad page.

const (
	// headerSize is that of a page's header, of each element in a page, and of a bucket's header.
	headerSize = 16

	branchPage, leafPage, freelistPage = 0x01, 0x02, 0x10
	bucketElement                      = 0x01
)

var order = binary.NativeEndian

// meta is what each of the first two pages has after its header.
type meta struct {
	_                                   [16]byte
	Root, _, Freelist, Pages, Txid, Sum uint64
}

// readMeta returns a meta page, and whether it is whole.
func readMeta(page []byte) (m meta, whole bool) {
	size, err := binary.Decode(page[headerSize:], order, &m)
	if err != nil {
		return m, false
	}
	sum := fnv.New64a()
	sum.Write(page[headerSize : headerSize+size-8])
	return m, sum.Sum64() == m.Sum
}

// element is a key in a page. In a branch it has a child, and in a leaf a value, which may be a bucket.
type element struct {
	key, value []byte
	child      uint64
	isBucket   bool
}

// span is the keys that are at least from, and below to unless that is nil.
type span struct{ from, to []byte }

func (s span) String() string {
	if s.to == nil {
		return fmt.Sprintf("the keys from %.100q on", s.from)
	}
	return fmt.Sprintf("the keys from %.100q up to %.100q", s.from, s.to)
}

// pages is one pass over a file.
type pages struct {
	data []byte
	size uint64 // Of one page.
	meta meta
	// lostMeta is true if one of the two meta pages is damaged. bbolt passes over it in silence, even if it had the latest commit.
	lostMeta bool
	// reached is true of each page that the pass has come to.
	reached []bool
	// faults has an error for each page that could not be read.
	faults []error
}

func newPages(data []byte, size int) *pages {
	p := &pages{data: data, size: uint64(size)}
	for _, offset := range []int{0, size} {
		if m, whole := readMeta(data[offset:]); !whole {
			p.lostMeta = true
		} else if m.Txid >= p.meta.Txid {
			p.meta = m
		}
	}
	p.reached = make([]bool, p.meta.Pages)
	return p
}

// check returns the first fault in the file's structure, if there is one.
func (p *pages) check() error {
	if size := p.meta.Pages * p.size; uint64(len(p.data)) < size {
		return fmt.Errorf("%w: the file is cut short, at %d of %d bytes", engine.ErrDamaged, len(p.data), size)
	}
	if err := p.eachValue(func(_, _ []byte) {}); err != nil {
		return err
	}
	if len(p.faults) > 0 {
		return p.faults[0]
	}
	if err := guard(p.reachFreePages); err != nil {
		return err
	}
	if i := slices.Index(p.reached[2:], false); i >= 0 {
		return fmt.Errorf("%w: page %d is neither in use nor free", engine.ErrDamaged, 2+i)
	}
	return nil
}

// eachValue visits, in order, every key of hotpin's that can be reached.
func (p *pages) eachValue(visit func(key, value []byte)) error {
	ours := false
	p.walk(p.meta.Root, nil, span{}, "the list of buckets", func(top element) {
		if !top.isBucket || !bytes.Equal(top.key, rootBucket) {
			return
		}
		ours = true
		p.walkBucket(top.value, "", func(e element) {
			if e.isBucket {
				p.walkBucket(e.value, fmt.Sprintf("the key %.100q", e.key), func(own element) { visit(e.key, own.value) })
			} else {
				visit(e.key, e.value)
			}
		})
	})
	if !ours && len(p.faults) > 0 {
		return p.faults[0]
	} else if !ours {
		return errors.New("it is another program's bbolt file")
	}
	return nil
}

// walkBucket visits a bucket's elements. A small bucket has no root page, and its one leaf follows its header.
func (p *pages) walkBucket(bucket []byte, contents string, visit func(element)) {
	p.walk(order.Uint64(bucket), bucket[headerSize:], span{}, contents, visit)
}

// walk visits the elements beneath a page, or in an inline leaf if id is zero.
// It notes each page that cannot be read, with its contents or else its keys, and goes on.
func (p *pages) walk(id uint64, inline []byte, keys span, contents string, visit func(element)) {
	var elements []element
	err := guard(func() (err error) {
		page := inline
		if id != 0 {
			if page, err = p.reach(id); err != nil {
				return err
			}
		}
		elements, err = parse(page, keys)
		return err
	})
	if err != nil {
		if contents == "" {
			contents = keys.String()
		}
		p.faults = append(p.faults, fmt.Errorf("%w: page %d, which has %s, cannot be read", engine.ErrDamaged, id, contents))
		return
	}
	for i, e := range elements {
		if e.child == 0 {
			visit(e)
			continue
		}
		below := span{e.key, keys.to}
		if i+1 < len(elements) {
			below.to = elements[i+1].key
		}
		p.walk(e.child, nil, below, contents, visit)
	}
}

var errMalformed = fmt.Errorf("%w: a page is malformed", engine.ErrDamaged)

// reach returns a page, with those that it overflows into. No page may be reached twice.
func (p *pages) reach(id uint64) ([]byte, error) {
	page := p.data[id*p.size:]
	end := id + 1 + uint64(order.Uint32(page[12:]))
	if order.Uint64(page) != id || slices.Contains(p.reached[id:end], true) {
		return nil, errMalformed
	}
	page = slices.Clip(page[:(end-id)*p.size])
	for ; id < end; id++ {
		p.reached[id] = true
	}
	return page, nil
}

// parse returns a page's elements, which must be in order and within a span. It panics if one lies outside the page.
func parse(page []byte, keys span) ([]element, error) {
	kind, elements := order.Uint16(page[8:]), make([]element, order.Uint16(page[10:]))
	if kind != leafPage && (kind != branchPage || len(elements) == 0) {
		return nil, errMalformed
	}
	for i := range elements {
		e, at := &elements[i], page[headerSize*(1+i):]
		if kind == branchPage {
			e.key, e.child = at[order.Uint32(at):][:order.Uint32(at[4:])], order.Uint64(at[8:])
		} else {
			rest, keySize := at[order.Uint32(at[4:]):], order.Uint32(at[8:])
			e.key, e.value, e.isBucket = rest[:keySize], slices.Clip(rest[keySize:][:order.Uint32(at[12:])]), order.Uint32(at)&bucketElement != 0
		}
		switch {
		case kind == branchPage && e.child < 2, e.isBucket && len(e.value) < headerSize,
			i == 0 && bytes.Compare(e.key, keys.from) < 0, i > 0 && bytes.Compare(e.key, elements[i-1].key) <= 0,
			i == len(elements)-1 && keys.to != nil && bytes.Compare(e.key, keys.to) >= 0:
			return nil, errMalformed
		}
	}
	return elements, nil
}

// reachFreePages goes through the list of free pages, none of which may be in use.
func (p *pages) reachFreePages() error {
	page, err := p.reach(p.meta.Freelist)
	if err != nil || order.Uint16(page[8:]) != freelistPage {
		return fmt.Errorf("%w: the list of free pages cannot be read", engine.ErrDamaged)
	}
	count, ids := uint64(order.Uint16(page[10:])), page[headerSize:]
	if count == 0xffff { // The true count comes first.
		count, ids = order.Uint64(ids), ids[8:]
	}
	for i := range count {
		id := order.Uint64(ids[8*i:])
		if id < 2 || p.reached[id] {
			return fmt.Errorf("%w: page %d is both in use and free", engine.ErrDamaged, id)
		}
		p.reached[id] = true
	}
	return nil
}
