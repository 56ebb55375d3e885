package docker

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/monitor/provider"
)

// The fake daemon is an old version. Its one container is the target of a link, has logged a long last line, and is being removed.
func TestWhatAHealthyDaemonSeldomAnswers(t *testing.T) {
	created, routes := make(chan container.CreateRequest, 1), http.NewServeMux()
	routes.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.41") })
	routes.HandleFunc("POST /v1.41/containers/create", func(w http.ResponseWriter, r *http.Request) {
		var request container.CreateRequest
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&request))
		created <- request
		http.Error(w, "the name is in use", http.StatusConflict)
	})
	routes.HandleFunc("GET /v1.41/containers/json", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `[{"Id": "id", "Names": ["/other/alias", "/p-1"], "State": "exited", "Status": "Exited (1)"}]`)
	})
	routes.HandleFunc("GET /v1.41/containers/id/logs", func(w http.ResponseWriter, _ *http.Request) {
		line := strings.Repeat("é", 2000) + " wrong token\n"
		fmt.Fprintf(w, "%s%s", binary.BigEndian.AppendUint32([]byte{byte(stdcopy.Stderr), 0, 0, 0}, uint32(len(line))), line)
	})
	routes.HandleFunc("DELETE /v1.41/containers/id", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "removal is already in progress", http.StatusConflict)
	})
	daemon := httptest.NewServer(routes)
	defer daemon.Close()
	for _, variable := range []string{"DOCKER_API_VERSION", "DOCKER_CERT_PATH"} {
		t.Setenv(variable, "")
	}
	p, err := New(Config{Image: "hotpin", Host: "tcp://" + daemon.Listener.Addr().String()}, provider.Executor{Monitors: []string{"curve://monitor:7470"}})
	require.NoError(t, err)

	spec := provider.Spec{Name: "p-1", Size: provider.Size{Memory: 1 << 30}}
	require.NoError(t, p.Create(t.Context(), spec))
	request := <-created
	assert.Equal(t, spec.Size.Memory, request.HostConfig.MemorySwap)
	assert.Equal(t, []string{"hotpin-work:/var/lib/hotpin/work"}, request.HostConfig.Binds)
	assert.Equal(t, new(provider.StopSeconds), request.StopTimeout)

	machines, err := p.List(t.Context(), spec.Labels)
	require.NoError(t, err)
	require.Len(t, machines, 1)
	assert.Equal(t, "p-1", machines[0].Name)
	assert.Regexp(t, `^Exited \(1\): \??é+ wrong token$`, machines[0].Detail)
	assert.NoError(t, p.Delete(t.Context(), spec.Labels, spec.Name))
}

func TestAPoolsOwnVolumeForWrittenFilesTakesThePlaceOfTheDefault(t *testing.T) {
	for volume, want := range map[string]bool{"/srv/out:/var/lib/hotpin/work/:rw": true, "state:/var/lib/hotpin": true, "/var/lib/hotpin:/models:ro": false} {
		assert.Equal(t, want, keepsWork(volume), volume)
	}
}
