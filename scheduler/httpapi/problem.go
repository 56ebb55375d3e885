package httpapi

import (
	"cmp"
	"encoding/json"
	"net/http"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

var statuses = map[pb.ErrorCode]int{
	pb.ErrInvalid:      http.StatusBadRequest,
	pb.ErrUnauthorized: http.StatusUnauthorized,
	pb.ErrNotFound:     http.StatusNotFound,
	pb.ErrTooLarge:     http.StatusRequestEntityTooLarge,
	pb.ErrQueueFull:    http.StatusTooManyRequests,
	pb.ErrConflict:     http.StatusConflict,
	pb.ErrLost:         http.StatusGone,
	pb.ErrCancelled:    http.StatusGone,
	pb.ErrRejected:     http.StatusUnprocessableEntity,
	pb.ErrRaised:       http.StatusInternalServerError,
	pb.ErrCrashed:      http.StatusBadGateway,
	pb.ErrTimedOut:     http.StatusGatewayTimeout,
}

// problem is an RFC 9457 document. It has no type, so its title is the standard text of its status.
type problem struct {
	Title     string        `json:"title"`
	Status    int           `json:"status"`
	Detail    string        `json:"detail"`
	Code      string        `json:"code"`
	Step      string        `json:"step,omitempty"`
	Exception *pb.Exception `json:"exception,omitempty"`
}

func writeError(w http.ResponseWriter, err error) {
	failure := pb.AsError(err)
	switch failure.Code {
	case pb.ErrQueueFull:
		w.Header().Set("Retry-After", "1")
	case pb.ErrUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeProblem(w, statusOf(failure), failure)
}

func statusOf(failure *pb.Error) int {
	return cmp.Or(statuses[failure.Code], http.StatusServiceUnavailable)
}

func writeProblem(w http.ResponseWriter, status int, failure *pb.Error) {
	write(w, status, "application/problem+json", append(problemOf(status, failure), '\n'))
}

func problemOf(status int, failure *pb.Error) []byte {
	exception := proto.CloneOf(failure.Exception)
	if exception != nil {
		exception.Pickle = nil // A job submitted from Python keeps the pickled exception, which is useless over HTTP.
	}
	body, _ := json.Marshal(problem{ // Strings and a number always encode.
		Title:     http.StatusText(status),
		Status:    status,
		Detail:    failure.Message,
		Code:      failure.Code.Word(),
		Step:      failure.Step,
		Exception: exception,
	})
	return body
}
