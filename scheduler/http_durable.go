package scheduler

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// stateHeader tells a durable call's own error from a failure to look it up.
const stateHeader = "Hotpin-State"

func (s *scheduler) httpSubmit(w http.ResponseWriter, r *http.Request) {
	submit := &pb.Submit{Function: r.PathValue("name"), Key: r.Header.Get("Idempotency-Key")}
	args, err := s.readArguments(w, r)
	if err = cmp.Or(err, readDurations(r, map[string]**durationpb.Duration{"delay": &submit.Delay, "result_ttl": &submit.ResultTtl})); err != nil {
		writeError(w, err)
		return
	}
	response := s.answer(r.Context(), &pb.Message{Values: args, Body: &pb.Message_Submit{Submit: submit}}, s.submit)
	if call := response.GetResponse().GetDurableCall(); call != nil {
		w.Header().Set("Location", "/v1/result/"+call.Id)
		writeCall(w, http.StatusAccepted, call)
	} else {
		writeError(w, response.Err())
	}
}

func (s *scheduler) httpResult(w http.ResponseWriter, r *http.Request) {
	ask := &pb.GetResult{Id: r.PathValue("id")}
	if err := readDurations(r, map[string]**durationpb.Duration{"wait": &ask.Wait}); err != nil {
		writeError(w, err)
		return
	}
	response := s.answer(r.Context(), &pb.Message{Body: &pb.Message_GetResult{GetResult: ask}}, s.durable.Result)
	switch call := response.GetResponse().GetDurableCall(); {
	case call == nil:
		writeError(w, response.Err())
	case call.State == pb.DurableEnded:
		w.Header().Set(stateHeader, call.State.Word())
		writeResult(w, response)
	default:
		writeCall(w, http.StatusAccepted, call)
	}
}

func (s *scheduler) httpCancel(w http.ResponseWriter, r *http.Request) {
	cancel := &pb.CancelSubmitted{Id: r.PathValue("id")}
	response := s.answer(r.Context(), &pb.Message{Body: &pb.Message_CancelSubmitted{CancelSubmitted: cancel}}, s.durable.Cancel)
	if call := response.GetResponse().GetDurableCall(); call != nil {
		writeCall(w, http.StatusOK, call)
	} else {
		writeError(w, response.Err())
	}
}

// readDurations sets fields from the query. It refuses any other parameter, since a misspelt delay would be none.
func readDurations(r *http.Request, fields map[string]**durationpb.Duration) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return pb.Errorf(pb.ErrInvalid, "the query must look like delay=30s&result_ttl=1h: %v", err)
	}
	for name, texts := range query {
		if fields[name] == nil {
			return pb.Errorf(pb.ErrInvalid, "this route has no parameter %q; a submit takes delay and result_ttl, and a result takes wait", name)
		}
		value, err := time.ParseDuration(texts[0])
		if err != nil || len(texts) > 1 {
			return pb.Errorf(pb.ErrInvalid, "%s must be one duration, such as 30s, and is %q", name, texts)
		}
		*fields[name] = durationpb.New(value)
	}
	return nil
}

func writeCall(w http.ResponseWriter, status int, call *pb.DurableCall) {
	body, _ := json.Marshal(map[string]string{"id": call.Id, "function": call.Function, "state": call.State.Word()}) // Strings always encode.
	w.Header().Set(stateHeader, call.State.Word())
	write(w, status, jsonType, append(body, '\n'))
}
