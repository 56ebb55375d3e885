package workerproto

import (
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// Settings is the value of a Load frame.
type Settings struct {
	Name        string          `json:"name"`
	File        string          `json:"file"`
	Symbol      string          `json:"symbol"`
	Init        json.RawMessage `json:"init,omitempty"`
	Concurrency int             `json:"concurrency"`
	BatchSize   int             `json:"batch_size"`
	MaxPayload  int             `json:"max_payload"`
	// MaxBuffered limits the values of a frame that are under 1 MiB each, and the items that a generator gathers into one result.
	MaxBuffered int `json:"max_buffered"`
	// Memory is the worker's limit in bytes, or zero. A worker that has one should keep large values in memory of
	// its own. Shared memory would count against the limit for as long as any other process held a value that it had made.
	Memory uint64 `json:"memory"`
	// Methods are in the order of their numbers.
	Methods []Method `json:"methods,omitempty"`
}

// Method is a [pb.Method], as far as its worker needs to know it.
type Method struct {
	Name      string `json:"name"`
	BatchSize int    `json:"batch_size"`
}

// MethodsOf returns the [Settings.Methods] of a function.
func MethodsOf(f *pb.Function) (methods []Method) {
	for _, m := range f.Options.GetMethods() {
		methods = append(methods, Method{m.Name, int(m.BatchSize)})
	}
	return methods
}

// LeaseOffer is the value of a lease's first chunk. It tells the caller how to get the worker's socket, and what to send on it.
type LeaseOffer struct {
	*pb.SameHost
	TakesFiles bool `json:"takes_files"`
	// Targets has the method number of each name that may be called, such as "model" and "model/explain".
	Targets map[string]pb.MethodNumber `json:"targets"`
}

// Exception is the first value of a frame that reports a failure. A pickle of it may follow.
type Exception struct {
	Type      string `json:"type"`
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
}

// JSON encodes a body as a frame's values.
func JSON[Body Settings | Exception](body Body) []*pb.Value {
	value, _ := pb.Encode(body) // They hold strings, numbers and JSON that has been checked.
	return []*pb.Value{value}
}

// Framework returns the GPU framework, such as torch, that a Ready frame says the function uses, or "".
func (f Frame) Framework() string {
	var ready struct {
		Framework string `json:"framework"`
	}
	if len(f.Values) > 0 {
		_ = f.Values[0].Decode(&ready) // A failure only loses a warning.
	}
	return fmt.Sprintf("%.64s", ready.Framework) // It is cut short because every report repeats it.
}

// Exception returns the failure that the frame reports.
func (f Frame) Exception() (*pb.Exception, error) {
	var e Exception
	if len(f.Values) == 0 || f.Values[0].Decode(&e) != nil {
		return nil, ErrGarbled
	}
	exception := &pb.Exception{Type: truncate(e.Type), Message: truncate(e.Message), Traceback: truncate(e.Traceback)}
	if len(f.Values) > 1 && len(f.Values[1].Data) <= limit.ExceptionPickleBytes {
		exception.Pickle = f.Values[1].Data
	}
	return exception, nil
}

// IsKeyboardInterrupt reports whether the frame holds the exception that Python raises at SIGINT.
func (f Frame) IsKeyboardInterrupt() bool {
	if f.Kind != Raised {
		return false
	}
	exception, _ := f.Exception()
	return exception.GetType() == "KeyboardInterrupt"
}

// Summary returns an exception's type and message, without its traceback.
func Summary(e *pb.Exception) string {
	return strings.TrimSuffix(e.GetType()+": "+e.GetMessage(), ": ")
}

// truncate removes the middle of a long text. It keeps both ends, since one says where the failure was and the other what it was.
func truncate(text string) string {
	const half = limit.ExceptionTextBytes / 2
	if len(text) <= 2*half {
		return text
	}
	return strings.ToValidUTF8(fmt.Sprintf("%s [%d bytes left out] %s", text[:half], len(text)-2*half, text[len(text)-half:]), "")
}

// EncodeMessage returns the values of a Request or an Answer: a message's body as JSON,
// so that a worker needs no protobuf library, and then its payload.
func EncodeMessage(m *pb.Message) ([]*pb.Value, error) {
	body, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(&pb.Message{Body: m.Body})
	return append([]*pb.Value{{Codec: pb.JSON, Data: body}}, m.Values...), err
}

// DecodeMessage returns the message that [EncodeMessage] made the frame's values from.
func (f Frame) DecodeMessage() (*pb.Message, error) {
	if len(f.Values) == 0 {
		return nil, ErrGarbled
	}
	m := &pb.Message{} // An answer may have fields that are newer than the worker.
	if err := (protojson.UnmarshalOptions{DiscardUnknown: f.Kind == Answer}).Unmarshal(f.Values[0].Data, m); err != nil {
		return nil, pb.Errorf(pb.ErrInvalid, "the body is not a hotpin.v1.Message in JSON: %v", err)
	}
	return &pb.Message{Body: m.Body, Values: f.Values[1:]}, nil
}
