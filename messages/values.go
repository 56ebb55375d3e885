package messages

import (
	"encoding/json"
	"errors"
	"iter"
	"runtime"

	"github.com/hotpin/hotpin/internal/base/limit"
)

const (
	// StreamWindow is how many chunks may be sent beyond those that the caller has taken.
	StreamWindow = 16
	// StreamWindowBytes is how large those chunks may be together. A larger chunk is sent alone.
	StreamWindowBytes = 64 << 20
)

// PayloadSize is the size that payload limits apply to.
func PayloadSize(values []*Value) int {
	size := 0
	for _, v := range values {
		size += v.Len()
	}
	return size
}

// BufferedSize is how much data the values hold themselves. It leaves out what their handles stand for.
func BufferedSize(values []*Value) int {
	size := 0
	for _, v := range values {
		size += len(v.GetData())
	}
	return size
}

// Len is the size of the value's data, whether the value holds it or has a handle to it.
func (v *Value) Len() int { return len(v.GetData()) + int(v.GetHandle().GetSize()) }

// IsKnown reports whether a value may have the codec.
func (c Codec) IsKnown() bool { return c >= JSON && c <= PackedPickle }

// Use passes the value's data to read, which must keep none of it. In a tier that
// forwards values, the data may be memory that lasts only as long as the Value.
// A value that has a handle has no data here; package bulk reads it.
func (v *Value) Use(read func(data []byte)) {
	read(v.GetData())
	runtime.KeepAlive(v)
}

// Encode returns a Go value as an argument or a result: a []byte as it is, a
// [Reference] as one, and anything else as JSON.
func Encode(v any) (*Value, error) {
	codec := JSON
	switch v := v.(type) {
	case []byte:
		return &Value{Codec: Bytes, Data: v}, nil
	case Reference:
		codec = Ref
	}
	data, err := json.Marshal(v)
	return &Value{Codec: codec, Data: data}, err
}

// EncodeAll returns the arguments of a call.
func EncodeAll(args []any) (values []*Value, err error) {
	values = make([]*Value, len(args))
	for i, arg := range args {
		if values[i], err = Encode(arg); err != nil {
			return nil, Errorf(ErrInvalid, "argument %d cannot be sent as JSON: %v", i+1, err)
		}
	}
	return values, nil
}

// Decode stores the value in what target points to. Bytes need a *[]byte or an
// *any, and JSON is decoded as by [json.Unmarshal].
func (v *Value) Decode(target any) error {
	switch v.GetCodec() {
	case JSON:
		defer runtime.KeepAlive(v)
		return json.Unmarshal(v.Data, target)
	case Bytes:
		switch target := target.(type) {
		case *[]byte:
			*target = v.Data
		case *any:
			*target = v.Data
		default:
			return errors.New("the value is bytes and not JSON; decode it into a []byte")
		}
		return nil
	case Pickle, PackedPickle:
		return errors.New("the value is a pickle, which only Python can read; have Python send or return JSON or bytes")
	}
	return errors.New("the value is one that only Python can read; send JSON or bytes, and no keyword arguments")
}

// Arguments yields each argument's values: any keyword, any buffers, and then the value itself.
func Arguments(values []*Value) iter.Seq[[]*Value] {
	return func(yield func([]*Value) bool) {
		start := 0
		for i, v := range values {
			if v.Codec == Keyword || v.Codec == Buffer {
				continue
			}
			if !yield(values[start : i+1]) {
				return
			}
			start = i + 1
		}
	}
}

// Argument is one argument of a call or a job.
type Argument struct {
	// Keyword is empty for an argument that is passed by position.
	Keyword string
	// Value is JSON, bytes, a pickle or a reference.
	Value *Value
	// Size is how many bytes the value has, with any buffers of a pickle.
	Size int
}

// ArgumentsOf returns the arguments that a call's values make.
func ArgumentsOf(values []*Value) []Argument {
	var all []Argument
	for parts := range Arguments(values) {
		argument := Argument{Value: parts[len(parts)-1]}
		if parts[0].Codec == Keyword {
			parts[0].Use(func(name []byte) { argument.Keyword = string(name) })
			parts = parts[1:]
		}
		for _, v := range parts {
			argument.Size += v.Len() + int(v.OmittedSize)
		}
		all = append(all, argument)
	}
	return all
}

// ValidateArguments reports values that do not make whole arguments.
func ValidateArguments(values []*Value) error {
	if len(values) > limit.Values {
		return Errorf(ErrTooLarge, "the call has %d arguments, keywords and buffers, over the limit of %d; pass them as one list", len(values), limit.Values)
	}
	number, before := 1, JSON
	for i, v := range values {
		switch codec := v.Codec; {
		case !codec.IsKnown():
			return Errorf(ErrInvalid, "argument %d has the codec %s; use %s or %s", number, codec, JSON, Bytes)
		case (before == Buffer && codec != Buffer && codec != Pickle) || (before == Keyword && codec == Keyword):
			return Errorf(ErrInvalid, "in argument %d, %s cannot follow %s", number, codec, before)
		case codec == Keyword || codec == Buffer:
			if i == len(values)-1 {
				return Errorf(ErrInvalid, "argument %d has no value after its %s", number, codec)
			}
		case codec == Ref && v.Reference().Key == "":
			return Errorf(ErrInvalid, `argument %d is marked as a reference, and is not JSON such as {"key": "model"}`, number)
		default:
			number++
		}
		before = v.Codec
	}
	return nil
}

// hasTwoForms reports whether a result is JSON and then a pickle of the same value, as [AcceptLastResort] allows.
func hasTwoForms(result []*Value) bool {
	return len(result) > 1 && result[0].Codec == JSON && (result[len(result)-1].Codec == Pickle || result[len(result)-1].Codec == PackedPickle)
}

// PlainForm returns the JSON of a result that has two forms, and any other result as it is.
func PlainForm(result []*Value) []*Value {
	if hasTwoForms(result) {
		return result[:1]
	}
	return result
}

// ExactForm returns the pickle of a result that has two forms, and any other result as it is.
func ExactForm(result []*Value) []*Value {
	if hasTwoForms(result) {
		return result[1:]
	}
	return result
}

// IsOneValue reports whether values are what a result or a stored entry is: one value, after any buffers of it.
func IsOneValue(values []*Value) bool {
	for argument := range Arguments(values) {
		return len(argument) == len(values) && values[0].Codec != Keyword && values[0].Codec != Ref && ValidateArguments(values) == nil
	}
	return false
}
