package httpapi

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

func TestNoErrorShowsMoreOfAnExceptionThanItsType(t *testing.T) {
	for number := range pb.ErrorCode_name {
		code := pb.ErrorCode(number)
		exception := &pb.Exception{Type: "KeyError", Message: "secret", Traceback: "secret", Pickle: []byte("secret")}
		if code == pb.ErrRejected {
			assert.Equal(t, pb.Errorf(code, "why").String(), redact(&pb.Error{Code: code, Message: "why", Exception: exception}).String())
			continue
		}
		redacted := redact(&pb.Error{Code: code, Message: "secret", Key: "secret", Step: "fit", Exception: exception})
		assert.NotContains(t, redacted.String(), "secret", code)
		assert.Equal(t, []any{code, "fit", "KeyError"}, []any{redacted.Code, redacted.Step, redacted.Exception.Type})
	}
}

func TestARefusalHidesTheClustersAddressesFromTheCallOnlyToken(t *testing.T) {
	a := &api{Config: Config{Token: "all", CallToken: "calls"}}
	refuse := func(token string, err error) string {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)
		r.Header.Set("Authorization", "Bearer "+token)
		a.writeRefusal(w, r, err)
		return w.Body.String()
	}
	unready := pb.RetryElsewhere(pb.FailoverSafe, "it needs a monitor at curve://head")
	assert.Contains(t, refuse("all", unready), "curve://head")
	assert.NotContains(t, refuse("calls", unready), "curve://head")
	assert.Contains(t, refuse("calls", unready), "a retry is safe")
	assert.Contains(t, refuse("calls", pb.Errorf(pb.ErrInvalid, "the delay is negative")), "the delay is negative")
}
