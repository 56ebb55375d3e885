package httpapi

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

func TestAProblemLeavesOutThePickleOfAnException(t *testing.T) {
	failure := &pb.Error{Code: pb.ErrRaised, Exception: &pb.Exception{Type: "KeyError", Pickle: []byte("pickled")}}
	assert.Contains(t, string(problemOf(http.StatusInternalServerError, failure)), `"exception":{"type":"KeyError"}`)
	assert.NotEmpty(t, failure.Exception.Pickle, "the caller's error is not changed")
}
