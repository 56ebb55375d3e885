package scheduler

import (
	"cmp"
	"encoding/json"
	"net/http"

	pb "github.com/hotpin/hotpin/messages"
)

var httpStatuses = map[pb.ErrorCode]int{
	pb.ErrInvalid:      http.StatusBadRequest,
	pb.ErrUnauthorized: http.StatusUnauthorized,
	pb.ErrNotFound:     http.StatusNotFound,
	pb.ErrTooLarge:     http.StatusRequestEntityTooLarge,
	pb.ErrQueueFull:    http.StatusTooManyRequests,
	pb.ErrConflict:     http.StatusConflict,
	pb.ErrCancelled:    http.StatusGone,
	pb.ErrRaised:       http.StatusInternalServerError,
	pb.ErrCrashed:      http.StatusBadGateway,
	pb.ErrTimedOut:     http.StatusGatewayTimeout,
}

// problem is an RFC 9457 document. With no type, its title is the status's own.
type problem struct {
	Title     string        `json:"title"`
	Status    int           `json:"status"`
	Detail    string        `json:"detail"`
	Code      string        `json:"code"`
	Exception *pb.Exception `json:"exception,omitempty"`
}

func writeError(w http.ResponseWriter, err error) {
	failure := pb.AsError(err)
	if failure.Code == pb.ErrQueueFull {
		w.Header().Set("Retry-After", "1")
	}
	writeProblem(w, cmp.Or(httpStatuses[failure.Code], http.StatusServiceUnavailable), failure)
}

func writeProblem(w http.ResponseWriter, status int, failure *pb.Error) {
	body, _ := json.Marshal(problem{ // Strings and a number always encode.
		Title:     http.StatusText(status),
		Status:    status,
		Detail:    failure.Message,
		Code:      failure.Code.Word(),
		Exception: failure.Exception,
	})
	write(w, status, "application/problem+json", append(body, '\n'))
}
