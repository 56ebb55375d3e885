package s3

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withoutKeys hides the keys of whoever runs the test.
func withoutKeys(t *testing.T) {
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_ENDPOINT_URL_S3"} {
		t.Setenv(name, "")
	}
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
}

func TestAURLThatCannotWorkIsRefusedWithoutItsSecret(t *testing.T) {
	withoutKeys(t)
	for location, want := range map[string]string{
		"s3:///prefix":                                    "s3://BUCKET/PREFIX",
		"s3://key:hunter2@bucket":                         "must not have a key",
		"s3://key:/hunter2@bucket":                        "must not have a key",
		"s3://bucket?regoin=x":                            `no parameter "regoin"`,
		"s3://bucket?endpoint=localhost:9000":             "https://HOST[:PORT]",
		"s3://bucket?endpoint=http://k:hunter2@[::1]":     "https://HOST[:PORT]",
		"s3://bucket?endpoint=http://[::1]&credentials=x": "it must be role",
		"s3://bucket?endpoint=http://[::1]":               "set AWS_ACCESS_KEY_ID",
	} {
		_, err := Open(location)
		require.ErrorContains(t, err, want, location)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestARolesKeyIsFetchedOnlyWhenAskedFor(t *testing.T) {
	withoutKeys(t)
	signatures := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/role" {
			fmt.Fprint(w, `{"AccessKeyId": "lent", "SecretAccessKey": "s", "Expiration": "2999-01-01T00:00:00Z"}`)
			return
		}
		signatures <- r.Header.Get("Authorization")
		w.WriteHeader(http.StatusForbidden)
	}))
	defer server.Close()
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", server.URL+"/role")
	t.Setenv("AWS_ENDPOINT_URL", server.URL)

	_, err := Open("s3://bucket?region=r")
	require.ErrorContains(t, err, "it has no key")
	b, err := Open("s3://bucket?region=r&credentials=role")
	require.NoError(t, err)
	require.Error(t, b.ReadAt(t.Context(), "object", make([]byte, 1), 0))
	assert.Contains(t, <-signatures, "Credential=lent/")
}
