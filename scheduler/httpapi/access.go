package httpapi

import (
	"context"
	"errors"
	"net/http"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/keyring"
)

// admittedKey is the context key of the access key that a request carries.
type admittedKey struct{}

// withAccessKey runs serve if the request's access key is valid. The request's context then ends if the key is revoked.
func (a *api) withAccessKey(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
	key, err := a.keys.Find(r.Context(), bearerOf(r))
	if err != nil {
		writeError(w, err)
		return
	}
	if name := r.PathValue("name"); name != "" && !key.Allows(name) { // The answer does not say whether there is such a function.
		writeProblem(w, http.StatusForbidden, pb.Errorf(pb.ErrUnauthorized, "the key %s does not allow %.200q; ask the cluster's operator for one that does", key.Name, name))
		return
	}
	ctx, stop := a.keys.Watch(context.WithValue(r.Context(), admittedKey{}, key), key)
	defer stop()
	serve(w, r.WithContext(ctx))
}

// ownerOf returns the owner of the jobs that a request may submit, read and cancel. It is empty for a token.
// It is not the key's name, so a later key of the same name does not inherit them.
func ownerOf(r *http.Request) string {
	key, _ := r.Context().Value(admittedKey{}).(*pb.AccessKey)
	return key.GetSha256()
}

// revocation returns an error if the request's access key has been revoked since the request was admitted.
func revocation(r *http.Request) error {
	if err := context.Cause(r.Context()); errors.Is(err, keyring.ErrUnknown) {
		return err
	}
	return nil
}
