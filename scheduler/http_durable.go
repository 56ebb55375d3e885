package scheduler

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/hotpin/hotpin/internal/base/traceparent"
	pb "github.com/hotpin/hotpin/messages"
)

// stateHeader tells a job's own error from a failure to look it up.
const stateHeader = "Hotpin-State"

func (s *scheduler) httpSubmit(w http.ResponseWriter, r *http.Request) {
	submit := &pb.Submit{Function: r.PathValue("name"), Key: r.Header.Get("Idempotency-Key"), Traceparent: r.Header.Get(traceparent.Header)}
	query := parameters{
		"delay": &submit.Delay, "result_ttl": &submit.ResultTtl, "timeout": &submit.Timeout, "routing_key": &submit.RoutingKey, "store_as": &submit.StoreAs,
	}
	args, err := s.readArguments(w, r)
	if err = cmp.Or(err, readQuery(r, query)); err != nil {
		writeError(w, err)
		return
	}
	if s.refuseStoreAs(w, r, submit.StoreAs) {
		return
	}
	response := s.answer(r.Context(), nil, &pb.Message{Values: args, Body: &pb.Message_Submit{Submit: submit}}, s.submit)
	if call := response.GetResponse().GetDurableCall(); call != nil {
		w.Header().Set("Location", "/v1/result/"+call.Id)
		writeCall(w, http.StatusAccepted, call)
	} else {
		s.writeRefusal(w, r, response.Err())
	}
}

func (s *scheduler) httpResult(w http.ResponseWriter, r *http.Request) {
	ask := &pb.GetResult{Id: r.PathValue("id")}
	response := s.answerHTTP(r, &pb.Message{Body: &pb.Message_GetResult{GetResult: ask}}, parameters{"wait": &ask.Wait})
	switch call := response.GetResponse().GetDurableCall(); {
	case call == nil:
		s.writeRefusal(w, r, response.Err())
	case call.State == pb.DurableEnded:
		w.Header().Set(stateHeader, call.State.Word())
		writeResult(w, s.visibleOutcome(r, response))
	default:
		writeCall(w, http.StatusAccepted, call)
	}
}

func (s *scheduler) httpCancel(w http.ResponseWriter, r *http.Request) {
	cancel := &pb.CancelSubmitted{Id: r.PathValue("id")}
	response := s.answerHTTP(r, &pb.Message{Body: &pb.Message_CancelSubmitted{CancelSubmitted: cancel}}, nil)
	if call := response.GetResponse().GetDurableCall(); call != nil {
		writeCall(w, http.StatusOK, call)
	} else {
		s.writeRefusal(w, r, response.Err())
	}
}

func writeCall(w http.ResponseWriter, status int, call *pb.DurableCall) {
	body, _ := json.Marshal(map[string]string{"id": call.Id, "function": call.Function, "state": call.State.Word()}) // Strings always encode.
	w.Header().Set(stateHeader, call.State.Word())
	write(w, status, jsonType, append(body, '\n'))
}
