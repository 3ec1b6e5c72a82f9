package exporter_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// inMemory dials a broker that holds the super stream "s", with three messages.
func inMemory(t *testing.T) dialFunc {
	client, err := dialer("mem://")(t.Context())
	require.NoError(t, err)
	require.NoError(t, client.Declare(t.Context(), "s", streams.StreamConfig{Partitions: 2}))
	publish(t, client, "s-1", 3, 1)
	return func(context.Context) (*streams.Client, error) { return client, nil }
}

func TestPartitionsHaveTheirOwnSeries(t *testing.T) {
	start(t, inMemory(t), "s", "s", "--reader", "s=billing", "--reader", "s=billing").await(page{
		"runnel_stream_end_offset s-0": 0, "runnel_reader_lag_offsets s-0 billing": 0,
		"runnel_stream_end_offset s-1": 3, "runnel_reader_lag_offsets s-1 billing": 3,
	})
}

func TestMissingStreamFailsAlone(t *testing.T) {
	exporter := start(t, inMemory(t), "--reader", "s=billing", "--reader", "gone=search")
	got := exporter.await(page{"runnel_scrape_success billing checkpoints": 1, "runnel_scrape_success search checkpoints": 0})
	assert.NotContains(t, got, "runnel_stream_end_offset gone")
	assert.Contains(t, exporter.log(), "stream=gone")
}

func TestBrokenManagementIsReported(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"silent":       func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"redirecting":  http.RedirectHandler("/elsewhere", http.StatusFound).ServeHTTP,
		"not JSON":     func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) },
		"not a stream": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"type":"quorum"}`)) },
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(handler)
			defer server.Close()
			t.Setenv("RUNNEL_MANAGEMENT_URL", strings.Replace(server.URL, "//", "//user:hunter2@", 1))
			exporter := start(t, inMemory(t), "s", "--scrape-timeout", "500ms")
			exporter.await(page{"runnel_scrape_success offsets": 1, "runnel_scrape_success management": 0})
			assert.Contains(t, exporter.log(), server.URL)
			assert.NotContains(t, exporter.log(), "hunter2")
		})
	}
}
