// Package runs encodes the list in which a run of calls has its arguments, or its results.
//
// The format is a part of version 2 of Python's marshal format, so that Python reads a whole list in one step.
// docs/protocol.md describes it. Members never look at a list's items, so only clients and workers decode them.
package runs

import (
	"bytes"
	"encoding/binary"

	pb "github.com/hotpin/hotpin/messages"
)

// MaxArgumentBytes is the most that the items of a run's arguments may hold. The run then fits in one packet to its worker.
const MaxArgumentBytes = 16_000

// Each part of a list starts with one of these tags, and then a 32-bit number.
const (
	listTag  = '[' // The number is how many items follow.
	tupleTag = '(' // The number is how many parts follow: a codec and then its data, for each value.
	codecTag = 'i' // The number is a [pb.Codec].
	dataTag  = 's' // The number is how many bytes follow. As an item, it stands for one value of [pb.Bytes].

	headSize = 5
)

var errMalformed = pb.Errorf(pb.ErrInvalid, "the value is not the list of a run")

// List has one item for each of some consecutive calls. Its zero value is empty.
type List struct {
	Count int
	// Items is the encoding of the items, one after another.
	Items []byte
}

// Parse returns a copy of the list that a message's values hold.
func Parse(values []*pb.Value) (l List, err error) {
	if len(values) != 1 {
		return l, errMalformed
	}
	values[0].Use(func(data []byte) {
		d := decoder{rest: data}
		l.Count = d.number(listTag)
		l.Items, err = bytes.Clone(d.rest), d.err
	})
	return l, err
}

// Validate reports what is wrong with the values of a run that is said to have count calls. It does not look at the items.
func Validate(values []*pb.Value, count int) error {
	l, err := Parse(values)
	switch {
	case err != nil:
		return err
	case l.Count != count || count > len(l.Items):
		return pb.Errorf(pb.ErrInvalid, "the run is of %d calls, and its list does not have as many items", count)
	case len(l.Items) > MaxArgumentBytes:
		return pb.Errorf(pb.ErrTooLarge, "the items of a run are %d bytes, over the limit of %d; send shorter runs", len(l.Items), MaxArgumentBytes)
	}
	return nil
}

// Values returns the list as the values of a message.
func (l List) Values() []*pb.Value {
	data := appendHead(make([]byte, 0, headSize+len(l.Items)), listTag, l.Count)
	return []*pb.Value{{Codec: pb.Bytes, Data: append(data, l.Items...)}}
}

// After returns the items that l has beyond those of an earlier state of the same list.
func (l List) After(earlier List) List {
	if l.Count <= earlier.Count || len(l.Items) < len(earlier.Items) {
		return List{}
	}
	return List{l.Count - earlier.Count, l.Items[len(earlier.Items):]}
}

// SizeOf returns at least how many bytes [List.Add] would add.
func SizeOf(values []*pb.Value) int {
	return headSize + 2*headSize*len(values) + pb.PayloadSize(values)
}

// Add appends one call's values, which must hold their data.
func (l *List) Add(values []*pb.Value) {
	l.Count++
	isBare := len(values) == 1 && values[0].Codec == pb.Bytes
	if !isBare {
		l.Items = appendHead(l.Items, tupleTag, 2*len(values))
	}
	for _, v := range values {
		if !isBare {
			l.Items = appendHead(l.Items, codecTag, int(v.Codec))
		}
		v.Use(func(data []byte) { l.Items = append(appendHead(l.Items, dataTag, len(data)), data...) })
	}
}

// All yields the values of each item, which share the list's memory. An error is the last, and is also what an item that only Python can read gives.
func (l List) All(yield func([]*pb.Value, error) bool) {
	d := decoder{rest: l.Items}
	for range l.Count {
		if values := d.item(); !yield(values, d.err) || d.err != nil {
			return
		}
	}
}

func appendHead(b []byte, tag byte, number int) []byte {
	return binary.LittleEndian.AppendUint32(append(b, tag), uint32(number))
}

// decoder returns zeros once it has an error.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) item() (values []*pb.Value) {
	if len(d.rest) > 0 && d.rest[0] == dataTag {
		return []*pb.Value{{Codec: pb.Bytes, Data: d.data()}}
	}
	for count := d.number(tupleTag) / 2; count > 0 && d.err == nil; count-- {
		codec := pb.Codec(d.number(codecTag))
		values = append(values, &pb.Value{Codec: codec, Data: d.data()})
	}
	return values
}

func (d *decoder) number(tag byte) int {
	if len(d.rest) < headSize || d.rest[0] != tag {
		d.rest, d.err = nil, errMalformed
		return 0
	}
	number := binary.LittleEndian.Uint32(d.rest[1:])
	d.rest = d.rest[headSize:]
	return int(number)
}

func (d *decoder) data() (data []byte) {
	size := d.number(dataTag)
	if size > len(d.rest) {
		d.rest, d.err = nil, errMalformed
		return nil
	}
	data, d.rest = d.rest[:size:size], d.rest[size:]
	return data
}
