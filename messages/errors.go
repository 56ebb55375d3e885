package messages

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/base/spelling"
)

// The error codes, which are also targets for [errors.Is]. proto/ says what each means.
const (
	ErrInvalid      = ErrorCode_ERROR_CODE_INVALID
	ErrUnauthorized = ErrorCode_ERROR_CODE_UNAUTHORIZED
	ErrNotFound     = ErrorCode_ERROR_CODE_NOT_FOUND
	ErrTooLarge     = ErrorCode_ERROR_CODE_TOO_LARGE
	ErrQueueFull    = ErrorCode_ERROR_CODE_QUEUE_FULL
	ErrRaised       = ErrorCode_ERROR_CODE_RAISED
	ErrCrashed      = ErrorCode_ERROR_CODE_CRASHED
	ErrNoCapacity   = ErrorCode_ERROR_CODE_NO_CAPACITY
	ErrTimedOut     = ErrorCode_ERROR_CODE_TIMED_OUT
	ErrLoadFailed   = ErrorCode_ERROR_CODE_LOAD_FAILED
	ErrUnavailable  = ErrorCode_ERROR_CODE_UNAVAILABLE
	ErrCancelled    = ErrorCode_ERROR_CODE_CANCELLED
	ErrNotStarted   = ErrorCode_ERROR_CODE_NOT_STARTED
	ErrConflict     = ErrorCode_ERROR_CODE_CONFLICT
	ErrLost         = ErrorCode_ERROR_CODE_LOST
	ErrRejected     = ErrorCode_ERROR_CODE_REJECTED
)

func (c ErrorCode) Error() string { return c.Word() }

// Errorf returns an error that can cross the wire.
func Errorf(code ErrorCode, format string, args ...any) *Error {
	// A protobuf string must be UTF-8, and file names and output need not be.
	return &Error{Code: code, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// RetryElsewhere returns the error of a member that cannot serve a request, where another of its tier might.
func RetryElsewhere(failover Failover, format string, args ...any) *Error {
	err := Errorf(ErrUnavailable, format, args...)
	err.Failover = failover
	return err
}

// Deposed returns the error for a request from a monitor that is no longer the leader.
func Deposed(epoch, current uint64) *Error {
	return RetryElsewhere(FailoverSafe, "the monitor that led in epoch %d has been replaced in epoch %d; try again", epoch, current)
}

// FailoverOf says whether a request that ended with err, which may be nil, is worth sending elsewhere.
func FailoverOf(err error) Failover {
	coded, _ := errors.AsType[*Error](err)
	return coded.GetFailover()
}

// Interrupt marks an error as caused by a planned stop or a pause, and returns it.
func (e *Error) Interrupt() *Error {
	e.Interrupted = true
	return e
}

// Interrupted reports whether a planned stop or a pause caused err, which may be nil.
func Interrupted(err error) bool {
	coded, _ := errors.AsType[*Error](err)
	return coded.GetInterrupted()
}

// CutOff returns the error of a request whose large value could not be read because of err. If the fault
// was the cluster's, the request may be sent again, and failover says whether it may have been carried out.
func CutOff(err error, failover Failover) *Error {
	cause := AsError(err)
	failure := Errorf(cause.Code, "%s", cause.Message)
	if cause.Code == ErrUnavailable {
		failure.CutOff, failure.Failover = true, failover
	}
	return failure
}

// IsCutOff reports whether err, which may be nil, says that the transfer of a large value was cut off.
func IsCutOff(err error) bool {
	coded, _ := errors.AsType[*Error](err)
	return coded.GetCutOff()
}

// Error returns the message, followed by the traceback if there is one.
func (e *Error) Error() string {
	if traceback := e.GetException().GetTraceback(); traceback != "" {
		return e.GetMessage() + "\n" + strings.TrimRight(traceback, "\n")
	}
	return e.GetMessage()
}

// Headline is the first line of the message.
func (e *Error) Headline() string {
	line, _, _ := strings.Cut(e.GetMessage(), "\n")
	return line
}

// Unwrap returns the code, so that errors.Is(err, ErrQueueFull) works.
func (e *Error) Unwrap() error { return e.GetCode() }

// AsError returns err in the form that crosses the wire. An error with no code
// of its own is a fault in the cluster and not in the request: ErrUnavailable.
func AsError(err error) *Error {
	coded, ok := errors.AsType[*Error](err)
	switch {
	case !ok:
		return Errorf(ErrUnavailable, "%s", err.Error())
	case coded.Exception != nil || error(coded) == err: //nolint:errorlint // Asks whether it is wrapped.
		return coded
	default:
		wrapped := Errorf(coded.Code, "%s", err.Error())
		wrapped.Failover, wrapped.Step, wrapped.Key, wrapped.Interrupted = coded.Failover, coded.Step, coded.Key, coded.Interrupted
		wrapped.CutOff = coded.CutOff
		return wrapped
	}
}

// OutOfRetries returns the error for a call that crashed on its last allowed attempt.
func OutOfRetries(function string, attempts uint32, retries int, cause string) *Error {
	return Errorf(ErrCrashed, "%s crashed on attempt %d of %[2]d (retries is %d): %s", function, attempts, retries, cause)
}

// NotFound says that no function has the name, and suggests a known one that is close.
func NotFound(name string, known []string) *Error {
	if len(name) > limit.NameBytes {
		return Errorf(ErrNotFound, "no function %q…; a name has at most %d characters", name[:limit.NameBytes], limit.NameBytes)
	}
	if meant := spelling.Closest(name, known); meant != "" {
		return Errorf(ErrNotFound, "no function %q; did you mean %q?", name, meant)
	}
	return Errorf(ErrNotFound, "no function %q; deploy it first, or list what is deployed with `hotpin status`", name)
}

// TooLarge says that a payload is over the limit. What names it, such as "the result".
func TooLarge(what string, size, most int) *Error {
	return Errorf(ErrTooLarge, "%s is %s bytes, over the limit of %s; send less, or raise --max-payload",
		what, humanize.Comma(int64(size)), humanize.IBytes(uint64(most)))
}

// TooMuchBuffered says that the part of a payload that has no handles is over its limit.
func TooMuchBuffered(what string, size, most int) *Error {
	return Errorf(ErrTooLarge, "%s has %s bytes in values that are under 1 MiB each or were sent without handles, over the limit of %s; "+
		"join them into larger values, or raise --max-payload", what, humanize.Comma(int64(size)), humanize.IBytes(uint64(most)))
}
