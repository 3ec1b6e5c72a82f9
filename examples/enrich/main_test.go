package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/examples/internal/exampletest"
	"github.com/runnel/runnel/streams"
)

func TestEachOrderIsEnrichedOnceThroughFailuresAndStops(t *testing.T) {
	exampletest.OnBothProtocols(t, func(t *testing.T, source exampletest.Target) {
		client, sink := source.Client, exampletest.NewTarget(t, source.URL)
		parked := exampletest.Target{Client: client, Stream: source.Stream + ".parked"}
		t.Cleanup(func() { _ = client.Delete(context.Background(), parked.Stream) })
		for _, stream := range []string{source.Stream, sink.Stream} {
			require.NoError(t, client.Declare(t.Context(), stream, streams.StreamConfig{MaxAge: time.Hour}))
		}
		orders, want := []streams.Message{{Key: "stranger", Body: []byte("lost")}}, []string{}
		for i := range 300 {
			orders, want = append(orders, streams.Message{Key: strconv.Itoa(i % 50), Body: fmt.Append(nil, i)}), append(want, fmt.Sprintf("%d in /%d", i, i%50))
		}
		producer, err := client.NewProducer(t.Context(), source.Stream, streams.ProducerConfig{})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(t.Context(), orders...))

		var lookups atomic.Int32
		first, stopFirst := context.WithCancel(t.Context())
		defer stopFirst()
		service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch n := lookups.Add(1); {
			case n == 150:
				stopFirst()
				fallthrough
			case n%40 == 0:
				w.WriteHeader(http.StatusServiceUnavailable)
			case r.URL.Path == "/stranger":
				w.WriteHeader(http.StatusNotFound)
			default:
				fmt.Fprint(w, r.URL.EscapedPath())
			}
		}))
		defer service.Close()
		require.Equal(t, context.Canceled, enrich(first, client, source.Stream, sink.Stream, directory(service.URL)))

		second, stopSecond := context.WithTimeout(t.Context(), exampletest.Patience)
		defer stopSecond()
		result := make(chan error, 1)
		go func() { result <- enrich(second, client, source.Stream, sink.Stream, directory(service.URL)) }()
		reader, err := client.NewReader(second, sink.Stream, streams.ReaderConfig{From: streams.First()})
		require.NoError(t, err)
		var got []string
		for m, err := range reader.Messages(second) {
			require.NoError(t, err)
			got = append(got, fmt.Sprintf("%s in %s", m.Body, m.Headers["country"]))
			if len(got) == len(want) {
				break
			}
		}
		stopSecond()
		assert.Equal(t, context.Canceled, <-result)
		assert.Equal(t, want, got)
		assert.Len(t, sink.Bodies(t), len(want))
		assert.Contains(t, parked.Bodies(t), "lost")
	})
}
