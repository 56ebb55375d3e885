package httpapi

import (
	"net/http"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/dashboard"
)

// dashboard sends the page even with a 401, because a browser needs the page in order to send a token. The page holds no data.
func (a *api) dashboard(w http.ResponseWriter, r *http.Request) {
	if a.credentialOf(r)&viewers == 0 {
		w.Header().Set("WWW-Authenticate", "Bearer")
		dashboard.Page(w, http.StatusUnauthorized)
	} else {
		dashboard.Page(w, http.StatusOK)
	}
}

func (a *api) status(w http.ResponseWriter, r *http.Request) {
	m := &pb.Message{Body: &pb.Message_GetStatus{GetStatus: &pb.GetStatus{}}}
	writeDetail(w, a.ask(r, m, nil), (*pb.GenericResponse).GetStatus)
}

func (a *api) events(w http.ResponseWriter, r *http.Request) {
	ask := &pb.GetEvents{}
	m := &pb.Message{Body: &pb.Message_GetEvents{GetEvents: ask}}
	writeDetail(w, a.ask(r, m, parameters{"function": &ask.Function, "limit": &ask.Limit}), (*pb.GenericResponse).GetEvents)
}

func (a *api) nodes(w http.ResponseWriter, r *http.Request) {
	m := &pb.Message{Body: &pb.Message_GetNodes{GetNodes: &pb.GetNodes{}}}
	writeDetail(w, a.ask(r, m, nil), (*pb.GenericResponse).GetNodes)
}

func (a *api) activity(w http.ResponseWriter, r *http.Request) {
	m := &pb.Message{Body: &pb.Message_GetActivity{GetActivity: &pb.GetActivity{Function: r.PathValue("name")}}}
	writeDetail(w, a.ask(r, m, nil), (*pb.GenericResponse).GetActivity)
}

func (a *api) explain(w http.ResponseWriter, r *http.Request) {
	m := &pb.Message{Body: &pb.Message_Explain{Explain: &pb.Explain{Function: r.PathValue("name")}}}
	writeDetail(w, a.ask(r, m, nil), (*pb.GenericResponse).GetExplanation)
}

func (a *api) logs(w http.ResponseWriter, r *http.Request) {
	ask := &pb.GetLogs{Function: r.PathValue("name")}
	m := &pb.Message{Body: &pb.Message_GetLogs{GetLogs: ask}}
	writeDetail(w, a.ask(r, m, parameters{"after": &ask.After}), (*pb.GenericResponse).GetLogs)
}

// writeDetail answers with the response's error or, if it has none, with the part that detail selects, as JSON.
func writeDetail[M proto.Message](w http.ResponseWriter, response *pb.Message, detail func(*pb.GenericResponse) M) {
	writeRendered(w, response, func() ([]byte, error) { return pb.MarshalJSON(detail(response.GetResponse())) })
}

// writeRendered answers with a response's error or, if it has none, with the JSON that render returns.
func writeRendered(w http.ResponseWriter, response *pb.Message, render func() ([]byte, error)) {
	var text []byte
	err := response.Err()
	if err == nil {
		text, err = render()
	}
	if err != nil {
		writeError(w, err)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	write(w, http.StatusOK, jsonType, append(text, '\n'))
}
