package transport

import (
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

var (
	errNotText = pb.Errorf(pb.ErrInvalid, "the request has a name, a key or another string that is not UTF-8")
	errTooDeep = pb.Errorf(pb.ErrInvalid, "the message is nested more than %d deep", limit.MessageDepth)
	errTooMany = pb.Errorf(pb.ErrTooLarge, "the message's lists have over %s items; send fewer at a time", humanize.Comma(limit.Elements))
)

// field is what a validator needs to know about a protobuf field. Reflection would cost more than the decoding does.
type field struct {
	text, repeated bool
	fields         []field // If it is a message, that message's fields, by number.
}

var messageFields = fieldsOf((&pb.Message{}).ProtoReflect().Descriptor(), map[protoreflect.FullName][]field{})

func fieldsOf(message protoreflect.MessageDescriptor, known map[protoreflect.FullName][]field) []field {
	if message == nil {
		return nil
	} else if fields, ok := known[message.FullName()]; ok {
		return fields
	}
	declared, last := message.Fields(), protowire.Number(0)
	for i := range declared.Len() {
		last = max(last, declared.Get(i).Number())
	}
	fields := make([]field, last+1)
	known[message.FullName()] = fields
	for i := range declared.Len() {
		f := declared.Get(i)
		fields[f.Number()] = field{f.Kind() == protoreflect.StringKind, f.Cardinality() == protoreflect.Repeated, fieldsOf(f.Message(), known)}
	}
	return fields
}

// validator makes the checks that the generated decoder leaves out, before that allocates anything.
type validator struct {
	elements int
	replaced bool // It is true if a string was not UTF-8, and so could not have been shown as JSON.
}

func (v *validator) walk(encoded []byte, fields []field, depth int) error {
	if depth > limit.MessageDepth {
		return errTooDeep
	}
	for len(encoded) > 0 {
		number, content, rest, err := nextField(encoded)
		if err != nil {
			return err
		}
		if encoded = rest; int(number) >= len(fields) {
			continue
		}
		f := &fields[number]
		if f.repeated {
			if v.elements++; v.elements > limit.Elements {
				return errTooMany
			}
		}
		if f.text && !utf8.Valid(content) {
			v.replaceInvalid(content)
		} else if f.fields != nil {
			if err := v.walk(content, f.fields, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// replaceInvalid replaces each byte that is not UTF-8 with a question mark. It works in place, so that no length changes.
func (v *validator) replaceInvalid(text []byte) {
	v.replaced = true
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size == 1 {
			text[0] = '?'
		}
		text = text[size:]
	}
}

// nextField splits off a message's first field. Its content is nil unless it is delimited by a length.
func nextField(encoded []byte) (number protowire.Number, content, rest []byte, err error) {
	number, kind, size := protowire.ConsumeTag(encoded)
	if size > 0 {
		if encoded = encoded[size:]; kind == protowire.BytesType {
			content, size = protowire.ConsumeBytes(encoded)
		} else {
			size = protowire.ConsumeFieldValue(number, kind, encoded)
		}
	}
	if size < 0 {
		return 0, nil, nil, notAnEnvelope(protowire.ParseError(size))
	}
	return number, content, encoded[size:], nil
}

func notAnEnvelope(cause error) error {
	return pb.Errorf(pb.ErrInvalid, "the first frame is not a hotpin.v1.Envelope: %v", cause)
}

// decodeHeader returns what can safely be read of a message that is not to be decoded: its id, and whether it is a response.
func decodeHeader(encoded []byte) *pb.Message {
	m := &pb.Message{}
	for len(encoded) > 0 {
		number, _, rest, err := nextField(encoded)
		if err != nil {
			break
		}
		switch number {
		case idField:
			_ = m.UnmarshalVT(encoded[:len(encoded)-len(rest)]) // Otherwise it has none.
		case responseField:
			m.Body = &pb.Message_Response{Response: &pb.GenericResponse{}}
		}
		encoded = rest
	}
	return m
}
