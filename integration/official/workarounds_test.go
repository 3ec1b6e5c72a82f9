package official_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/native"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

func declare(t *testing.T) string {
	client := streams.New(dial(t, broker.NativeURL(), transport.Options{}))
	name := "official." + rand.Text()
	require.NoError(t, client.Declare(t.Context(), name, streams.StreamConfig{MaxAge: time.Hour}))
	t.Cleanup(func() { require.NoError(t, errors.Join(client.Delete(context.Background(), name), client.Close())) })
	_, err := client.Extents(t.Context(), name) // waits for a leader
	require.NoError(t, err)
	return name
}

// store sends all the messages before it waits for a confirm, in as few batches
// as the backend allows.
func store(t *testing.T, backend transport.Transport, config transport.PublisherConfig, messages ...transport.Message) {
	link, err := backend.OpenPublisher(t.Context(), config)
	require.NoError(t, err)
	defer link.Close()
	batch, sent := link.NewBatch(), 1
	for _, m := range messages {
		if !batch.Append(m) {
			require.NoError(t, link.Send(t.Context(), batch))
			batch.Reset()
			require.True(t, batch.Append(m))
			sent++
		}
	}
	require.NoError(t, link.Send(t.Context(), batch))
	for sent > 0 {
		confirmed, err := link.Confirmed(t.Context())
		require.NoError(t, err)
		sent -= confirmed
	}
}

func stored(t *testing.T, backend transport.Transport, name string) (messages []transport.Message) {
	reader, err := streams.New(backend).NewReader(t.Context(), name, streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	require.NoError(t, err)
	defer reader.Close()
	for m, err := range reader.Messages(t.Context()) {
		require.NoError(t, err)
		messages = append(messages, *m)
		messages[len(messages)-1].Stream, messages[len(messages)-1].Offset = "", 0
	}
	return messages
}

func TestMessagesAreTheSameAsNative(t *testing.T) {
	ours, err := native.Dial(t.Context(), broker.NativeURL(), transport.Options{})
	require.NoError(t, err)
	defer ours.Close()
	vendors := dial(t, broker.NativeURL(), transport.Options{})
	late := time.Date(9999, 1, 2, 3, 4, 5, 0, time.UTC)
	messages := []transport.Message{{}, {Body: []byte("bare")}, {
		Body: []byte("full"), Key: "k", Filter: "f", Sequence: 7, ID: "i", CorrelationID: "c", ContentType: "text/plain",
		ContentEncoding: "e", Type: "t", AppID: "a", Time: late,
		Headers: map[string]any{"nil": nil, "small": int8(-1), "float": float32(0.5), "time": late, "text": "ü"},
	}}
	for _, pair := range [][2]transport.Transport{{ours, vendors}, {vendors, ours}} {
		for codec := range transport.Zstd + 1 {
			name := declare(t)
			store(t, pair[0], transport.PublisherConfig{Stream: name, Pack: true, Compression: codec}, messages...)
			require.Equal(t, messages, stored(t, pair[1], name), "from %s with %v", pair[0].Name(), codec)
		}
	}
}

func TestKindsOfMessageKeepTheirOrder(t *testing.T) {
	backend, name := dial(t, broker.NativeURL(), transport.Options{}), declare(t)
	var sent, want []transport.Message
	for i := range 40 {
		m := transport.Message{Body: []byte(strconv.Itoa(i)), Filter: []string{"", "red"}[i%2]}
		if i%3 != 0 {
			m.Sequence = uint64(i)
			sent = append(sent, m) // twice, of which the broker drops one
		}
		sent, want = append(sent, m), append(want, m)
	}
	store(t, backend, transport.PublisherConfig{Stream: name, Name: "writer", Pack: true}, sent...)
	require.Equal(t, want, stored(t, backend, name))
}

func TestStartPastTheEndDoesNotStall(t *testing.T) {
	const start = 5
	backend, name := dial(t, broker.NativeURL(), transport.Options{}), declare(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	link, err := backend.Subscribe(ctx, transport.SubscriptionConfig{
		Stream: name, From: transport.Position{Kind: transport.AtOffset, Offset: start}, Prefetch: 1,
	})
	require.NoError(t, err)
	for range start + 1 {
		store(t, backend, transport.PublisherConfig{Stream: name}, transport.Message{})
	}
	var d transport.Delivery
	require.NoError(t, link.Next(ctx, &d))
	require.EqualValues(t, start, d.Messages[0].Offset)
}

func TestRefusals(t *testing.T) {
	backend, name := dial(t, broker.NativeURL(), transport.Options{}), declare(t)
	_, err := backend.OpenPublisher(t.Context(), transport.PublisherConfig{Stream: name, Name: "writer", Compression: transport.Gzip})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	for _, d := range []transport.Declaration{{Replicas: 1}, {FilterBytes: 32}, {LeaderLocator: "client-local"}} {
		d.Name = name + ".new"
		require.ErrorIs(t, backend.Declare(t.Context(), d), errors.ErrUnsupported, "%+v", d)
	}
	for _, age := range []string{"D", "7", "-1h", "7w", "300Y"} {
		require.ErrorIs(t, backend.Declare(t.Context(), transport.Declaration{Name: name + ".new", MaxAge: age}), transport.ErrInvalidConfig, age)
	}
}
