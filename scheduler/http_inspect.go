package scheduler

import (
	"net/http"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/dashboard"
)

// httpDashboard refuses with the page itself, since a browser cannot send a token before it has that. The page holds no data.
func (s *scheduler) httpDashboard(w http.ResponseWriter, r *http.Request) {
	if s.credentialOf(r)&viewers == 0 {
		w.Header().Set("WWW-Authenticate", "Bearer")
		dashboard.Page(w, http.StatusUnauthorized)
	} else {
		dashboard.Page(w, http.StatusOK)
	}
}

func (s *scheduler) httpStatus(w http.ResponseWriter, r *http.Request) {
	m := &pb.Message{Body: &pb.Message_GetStatus{GetStatus: &pb.GetStatus{}}}
	writeDetail(w, s.answerHTTP(r, m, nil), (*pb.GenericResponse).GetStatus)
}

func (s *scheduler) httpEvents(w http.ResponseWriter, r *http.Request) {
	ask := &pb.GetEvents{}
	m := &pb.Message{Body: &pb.Message_GetEvents{GetEvents: ask}}
	writeDetail(w, s.answerHTTP(r, m, parameters{"function": &ask.Function, "limit": &ask.Limit}), (*pb.GenericResponse).GetEvents)
}

func (s *scheduler) httpNodes(w http.ResponseWriter, r *http.Request) {
	m := &pb.Message{Body: &pb.Message_GetNodes{GetNodes: &pb.GetNodes{}}}
	writeDetail(w, s.answerHTTP(r, m, nil), (*pb.GenericResponse).GetNodes)
}

func (s *scheduler) httpActivity(w http.ResponseWriter, r *http.Request) {
	m := &pb.Message{Body: &pb.Message_GetActivity{GetActivity: &pb.GetActivity{Function: r.PathValue("name")}}}
	writeDetail(w, s.answerHTTP(r, m, nil), (*pb.GenericResponse).GetActivity)
}

func (s *scheduler) httpExplain(w http.ResponseWriter, r *http.Request) {
	m := &pb.Message{Body: &pb.Message_Explain{Explain: &pb.Explain{Function: r.PathValue("name")}}}
	writeDetail(w, s.answerHTTP(r, m, nil), (*pb.GenericResponse).GetExplanation)
}

func (s *scheduler) httpLogs(w http.ResponseWriter, r *http.Request) {
	ask := &pb.GetLogs{Function: r.PathValue("name")}
	m := &pb.Message{Body: &pb.Message_GetLogs{GetLogs: ask}}
	writeDetail(w, s.answerHTTP(r, m, parameters{"after": &ask.After}), (*pb.GenericResponse).GetLogs)
}

// writeDetail answers with a part of a response as JSON, or with its error.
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
