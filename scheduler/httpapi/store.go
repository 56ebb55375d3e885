package httpapi

import (
	"net/http"

	pb "github.com/hotpin/hotpin/messages"
)

// storePrefix begins the path of every key of the store.
const storePrefix = "/v1/kv/"

func (a *api) getValue(w http.ResponseWriter, r *http.Request) {
	a.askStore(w, r, &pb.Message{Body: &pb.Message_Get{Get: &pb.Get{Key: r.PathValue("key")}}}, nil)
}

func (a *api) deleteValue(w http.ResponseWriter, r *http.Request) {
	a.askStore(w, r, &pb.Message{Body: &pb.Message_Delete{Delete: &pb.Delete{Key: r.PathValue("key")}}}, nil)
}

func (a *api) putValue(w http.ResponseWriter, r *http.Request) {
	values, err := a.readArguments(w, r)
	if err != nil {
		writeError(w, err)
		return
	} else if values == nil {
		values = []*pb.Value{{Codec: pb.Bytes}}
	}
	put := &pb.Put{Key: r.PathValue("key")}
	a.askStore(w, r, &pb.Message{Values: values, Body: &pb.Message_Put{Put: put}}, parameters{"ttl": &put.Ttl})
}

func (a *api) askStore(w http.ResponseWriter, r *http.Request, m *pb.Message, query parameters) {
	if response := a.ask(r, m, query); response.Err() != nil || response.Values != nil {
		writeResult(w, r, response)
	} else {
		w.WriteHeader(http.StatusNoContent)
	}
}
