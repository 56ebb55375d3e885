// Package remote has the client and the server of an allocator that is reached over HTTP. docs/allocators.md has the schema.
package remote

import (
	"bytes"
	"context"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
)

const (
	connectTimeout = time.Second
	maxBodyBytes   = 4 << 20 // This is twice the size of a problem that fills the largest machine that Linux runs on.
)

type answer struct {
	Placement allocate.Placement `json:"placement"`
}

// Client asks the allocator at a URL.
type Client struct {
	url, token string
	client     *http.Client
}

// New returns a client that sends a bearer token.
func New(url, token string) *Client {
	return &Client{url, token, &http.Client{
		Transport:     &http.Transport{DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Place returns the service's answer, without checking it.
func (c *Client) Place(ctx context.Context, p allocate.Problem) (allocate.Placement, error) {
	body, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		return nil, fmt.Errorf("it answered %s: %q", response.Status, bytes.TrimSpace(body))
	}
	var a answer
	if err := json.NewDecoder(io.LimitReader(response.Body, maxBodyBytes)).Decode(&a); err != nil {
		return nil, fmt.Errorf(`its answer is not {"placement": {ID: [CPU, …], …}}: %w`, err)
	}
	return a.Placement, nil
}

// Handler serves an allocator, on any path, to callers that send the token.
func Handler(allocator allocate.Allocator, token string) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")), []byte(token)) != 1 {
			http.Error(w, "the token is missing or wrong; give the allocator and the executors the same HOTPIN_ALLOCATOR_TOKEN", http.StatusUnauthorized)
			return
		}
		var p allocate.Problem
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes)).Decode(&p); err != nil {
			http.Error(w, "the body is not a problem, as docs/allocators.md has it: "+err.Error(), http.StatusBadRequest)
			return
		}
		placement, err := allocator.Place(r.Context(), p)
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer{placement}) // A caller that has gone needs no answer.
	})
	return routes
}
