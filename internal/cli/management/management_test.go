package management

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANameStaysOneSegmentOfThePath(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte(`"` + r.URL.EscapedPath() + `"`))
	}))
	defer server.Close()
	api, err := newClient(server.URL)
	require.NoError(t, err)

	var path string
	require.NoError(t, api.Get(t.Context(), Request{Kind: "queues", VirtualHost: "/", Name: "a/../b?c#"}, &path))
	assert.Equal(t, "/api/queues/%2F/a%2F..%2Fb%3Fc%23", path)
	for _, r := range []Request{{Kind: "queues", VirtualHost: "."}, {Kind: "stream", VirtualHost: "/", Name: ".."}} {
		assert.ErrorIs(t, api.Get(t.Context(), r, &path), ErrNotFound)
	}
}
