package scheduler

import (
	"net/http"

	pb "github.com/hotpin/hotpin/messages"
)

func (s *scheduler) httpGet(w http.ResponseWriter, r *http.Request) {
	s.serveEntry(w, r, &pb.Message{Body: &pb.Message_Get{Get: &pb.Get{Key: r.PathValue("key")}}}, nil)
}

func (s *scheduler) httpDelete(w http.ResponseWriter, r *http.Request) {
	s.serveEntry(w, r, &pb.Message{Body: &pb.Message_Delete{Delete: &pb.Delete{Key: r.PathValue("key")}}}, nil)
}

func (s *scheduler) httpPut(w http.ResponseWriter, r *http.Request) {
	values, err := s.readArguments(w, r)
	if err != nil {
		writeError(w, err)
		return
	} else if values == nil {
		values = []*pb.Value{{Codec: pb.Bytes}}
	}
	put := &pb.Put{Key: r.PathValue("key")}
	s.serveEntry(w, r, &pb.Message{Values: values, Body: &pb.Message_Put{Put: put}}, parameters{"ttl": &put.Ttl})
}

func (s *scheduler) serveEntry(w http.ResponseWriter, r *http.Request, m *pb.Message, query parameters) {
	if response := s.answerHTTP(r, m, query); response.Err() != nil || response.Values != nil {
		writeResult(w, response)
	} else {
		w.WriteHeader(http.StatusNoContent)
	}
}
