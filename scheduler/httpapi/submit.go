package httpapi

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/hotpin/hotpin/internal/base/traceparent"
	pb "github.com/hotpin/hotpin/messages"
)

// stateHeader carries a job's state. It lets a caller tell the job's own error from a failure to look the job up.
const stateHeader = "Hotpin-State"

func (a *api) submit(w http.ResponseWriter, r *http.Request) {
	submit := &pb.Submit{Function: targetOf(r), Key: r.Header.Get("Idempotency-Key"), Traceparent: r.Header.Get(traceparent.Header)}
	submit.Owner = ownerOf(r)
	query := parameters{
		"delay": &submit.Delay, "result_ttl": &submit.ResultTtl, "timeout": &submit.Timeout, "routing_key": &submit.RoutingKey, "store_as": &submit.StoreAs,
	}
	args, err := a.readArguments(w, r)
	if err = cmp.Or(err, readQuery(r, query)); err != nil {
		writeError(w, err)
		return
	}
	if a.refuseStoreAs(w, r, submit.StoreAs) {
		return
	}
	response := a.scheduler.Ask(r.Context(), &pb.Message{Values: args, Body: &pb.Message_Submit{Submit: submit}})
	if job := response.GetResponse().GetDurableCall(); job != nil {
		w.Header().Set("Location", "/v1/result/"+job.Id)
		writeJob(w, http.StatusAccepted, job)
	} else {
		a.writeRefusal(w, r, response.Err())
	}
}

func (a *api) result(w http.ResponseWriter, r *http.Request) {
	ask := &pb.GetResult{Id: r.PathValue("id"), Owner: ownerOf(r)}
	response := a.ask(r, &pb.Message{Body: &pb.Message_GetResult{GetResult: ask}}, parameters{"wait": &ask.Wait})
	switch job := response.GetResponse().GetDurableCall(); {
	case job == nil:
		a.writeRefusal(w, r, response.Err())
	case job.State == pb.DurableEnded:
		w.Header().Set(stateHeader, job.State.Word())
		writeResult(w, r, a.visibleOutcome(r, response))
	default:
		writeJob(w, http.StatusAccepted, job)
	}
}

func (a *api) cancel(w http.ResponseWriter, r *http.Request) {
	cancel := &pb.CancelSubmitted{Id: r.PathValue("id"), Owner: ownerOf(r)}
	response := a.ask(r, &pb.Message{Body: &pb.Message_CancelSubmitted{CancelSubmitted: cancel}}, nil)
	if job := response.GetResponse().GetDurableCall(); job != nil {
		writeJob(w, http.StatusOK, job)
	} else {
		a.writeRefusal(w, r, response.Err())
	}
}

func writeJob(w http.ResponseWriter, status int, job *pb.DurableCall) {
	body, _ := json.Marshal(map[string]string{"id": job.Id, "function": job.Function, "state": job.State.Word()}) // Strings always encode.
	w.Header().Set(stateHeader, job.State.Word())
	write(w, status, jsonType, append(body, '\n'))
}
