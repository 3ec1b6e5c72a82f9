package compat_test

import (
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// The names that the writer used.
const (
	readerName   = "bill:ing/é 5%"
	producerName = "importer"
	groupName    = "workers"
)

// records is all that one run of the writer stored.
type records struct {
	Streams map[string][]message
	Files   map[string]string
	Redis   map[string]string
	SQL     sqlRows
}

type message struct {
	streams.Message
	Body string
	// BodyBytes stands for the body of a part, which is a slice of largeBody.
	BodyBytes int
}

func largeBody() []byte {
	body := make([]byte, 2_000_005)
	for i := range body {
		body[i] = byte(i % 251)
	}
	return body
}

// forEachRun runs a test on each file of records, on a fake clock.
func forEachRun(t *testing.T, test func(*testing.T, records)) {
	testdata := os.DirFS("testdata")
	files, err := fs.Glob(testdata, "*/*.json")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(file, func(t *testing.T) {
			data, err := fs.ReadFile(testdata, file)
			require.NoError(t, err)
			var r records
			require.NoError(t, json.Unmarshal(data, &r))
			synctest.Test(t, func(t *testing.T) { test(t, r) })
		})
	}
}

// stream returns the name of the one stream that starts with prefix.
func (r records) stream(t *testing.T, prefix string) string {
	var found []string
	for name := range r.Streams {
		if strings.HasPrefix(name, prefix) {
			found = append(found, name)
		}
	}
	require.Len(t, found, 1, prefix)
	return found[0]
}

func (r records) source(t *testing.T) string { return r.stream(t, "orders-") }

func (r records) checkpoints(t *testing.T) string {
	return r.stream(t, "runnel.checkpoint."+r.source(t)+".bill")
}

// withoutSequences is a broker that has forgotten every producer's name, which
// leaves the stored records as the only source of a sequence.
type withoutSequences struct{ *memory.Transport }

func (withoutSequences) LastSequence(context.Context, string, string) (uint64, error) { return 0, nil }

// load returns a client of a memory transport that holds the named streams.
func (r records) load(t *testing.T, names ...string) *streams.Client {
	client := streams.New(withoutSequences{memory.New()})
	t.Cleanup(func() { client.Close() })
	for _, name := range names {
		require.NoError(t, client.Transport().Declare(t.Context(), transport.Declaration{Name: name}))
		store(t, client, name, r.Streams[name])
	}
	return client
}

// store appends messages below the producer, which would refuse their headers.
func store(t *testing.T, client *streams.Client, stream string, messages []message) {
	large := largeBody()
	for _, stored := range messages {
		m := stored.Message
		m.Body = []byte(stored.Body)
		if stored.BodyBytes > 0 {
			m.Body, large = large[:stored.BodyBytes], large[stored.BodyBytes:]
		}
		link, err := client.Transport().OpenPublisher(t.Context(), transport.PublisherConfig{Stream: stream, Name: m.Producer})
		require.NoError(t, err)
		batch := link.NewBatch()
		require.True(t, batch.Append(m))
		require.NoError(t, link.Send(t.Context(), batch))
		_, err = link.Confirmed(t.Context())
		require.NoError(t, err)
		link.Close()
	}
}

// read returns what a reader delivers, from its checkpoint or the start to the end.
func read(t *testing.T, client *streams.Client, stream string, config streams.ReaderConfig) (all []*streams.Message, err error) {
	config.From, config.Until = streams.First(), streams.End()
	reader, err := client.NewReader(t.Context(), stream, config)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for m, err := range reader.Messages(t.Context()) {
		if err != nil {
			return all, err
		}
		all = append(all, m)
	}
	return all, nil
}
