package scheduler

import (
	"cmp"
	"net/http"

	pb "github.com/hotpin/hotpin/messages"
)

func (s *scheduler) httpEntry(w http.ResponseWriter, r *http.Request) {
	key, m := r.PathValue("key"), &pb.Message{}
	var err error
	switch r.Method {
	case http.MethodGet:
		m.Body, err = &pb.Message_Get{Get: &pb.Get{Key: key}}, readQuery(r, nil)
	case http.MethodDelete:
		m.Body, err = &pb.Message_Delete{Delete: &pb.Delete{Key: key}}, readQuery(r, nil)
	case http.MethodPut:
		put := &pb.Put{Key: key}
		m.Body = &pb.Message_Put{Put: put}
		if m.Values, err = s.readArguments(w, r); m.Values == nil {
			m.Values = []*pb.Value{{Codec: pb.Bytes}}
		}
		err = cmp.Or(err, readQuery(r, parameters{"ttl": &put.Ttl}))
	default:
		refuseMethod(w, r, "GET, PUT, DELETE")
		return
	}
	if err != nil {
		writeError(w, err)
	} else if response := s.answer(r.Context(), m, s.relayed(nil, m)); response.Err() != nil || response.Values != nil {
		writeResult(w, response)
	} else {
		w.WriteHeader(http.StatusNoContent)
	}
}
