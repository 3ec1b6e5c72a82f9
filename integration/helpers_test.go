package integration_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

// worker names every named producer and reader, so that a test's side streams
// can be found and removed. A producer that runs beside another is the colleague.
const (
	worker    = "worker"
	colleague = "colleague"
)

func tryDial(t testing.TB, url string, options ...streams.Option) (*streams.Client, error) {
	defaults := []streams.Option{
		streams.WithLogger(slog.New(slog.DiscardHandler)), streams.WithDialTimeout(patience / 2), streams.WithCloseTimeout(patience),
		streams.WithQuietPeriod(testbroker.QuietPeriod),
	}
	client, err := streams.Dial(bounded(t), url, append(defaults, options...)...)
	if err == nil {
		t.Cleanup(func() { client.Close() })
	}
	return client, err
}

func dial(t testing.TB, url string, options ...streams.Option) *streams.Client {
	t.Helper()
	client, err := tryDial(t, url, options...)
	require.NoError(t, err)
	return client
}

// connect dials the shared broker.
func connect(t testing.TB, p protocol, options ...streams.Option) *streams.Client {
	t.Helper()
	return dial(t, p.url(shared.get(t)), options...)
}

func uniqueName() string { return "interop-" + rand.Text()[:12] }

// newName returns an unused name, and at the end of the test removes whatever
// the shared broker holds under it.
func newName(t testing.TB) string {
	name, b := uniqueName(), shared.get(t)
	t.Cleanup(func() {
		client, ch := connect(t, native), amqpChannel(t, b)
		ctx := bounded(t)
		partitions, _ := client.Transport().Partitions(ctx, name) // none if it is not a stream
		if err := client.Delete(ctx, name); !errors.Is(err, streams.ErrStreamNotFound) {
			assert.NoError(t, err)
		}
		queues := []string{name, name + ".parked", group.Stream(name, worker), group.RosterStream(name, worker)}
		for _, partition := range partitions {
			for _, kind := range []string{"checkpoint", "sequence", "producer-lock", "reader-lock"} {
				queues = append(queues, sidename.For(kind, partition, worker))
			}
			queues = append(queues, sidename.For("sequence", partition, colleague), sidename.For("producer-lock", partition, colleague))
		}
		for _, queue := range queues {
			_, err := ch.QueueDelete(queue, false, false, false)
			assert.NoError(t, err)
		}
	})
	return name
}

// newStream declares a stream on the shared broker. It dials for itself, so that
// the test's clients are closed before the stream is removed.
func newStream(t testing.TB, config streams.StreamConfig) string {
	t.Helper()
	return declareOn(t, shared.get(t), newName(t), config)
}

func declareOn(t testing.TB, b *testbroker.Broker, name string, config streams.StreamConfig) string {
	t.Helper()
	client := dial(t, b.NativeURL())
	defer client.Close()
	require.NoError(t, client.Declare(bounded(t), name, config))
	return name
}

// numbers returns first to last as text.
func numbers(first, last int) []string {
	var all []string
	for n := first; n <= last; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return all
}

// numbered returns messages whose bodies are numbers(first, last).
func numbered(first, last int) []streams.Message {
	var messages []streams.Message
	for _, body := range numbers(first, last) {
		messages = append(messages, streams.Message{Body: []byte(body)})
	}
	return messages
}

// sequenced is numbered for a named producer.
func sequenced(first, last int) []streams.Message {
	messages := numbered(first, last)
	for i := range messages {
		messages[i].Sequence = uint64(first + i)
	}
	return messages
}

func bodies(messages []streams.Message) []string {
	var all []string
	for _, m := range messages {
		all = append(all, string(m.Body))
	}
	return all
}

func newProducer(t testing.TB, client *streams.Client, stream string, config streams.ProducerConfig) *streams.Producer {
	t.Helper()
	producer, err := client.NewProducer(bounded(t), stream, config)
	require.NoError(t, err)
	return producer
}

func tryPublish(ctx context.Context, client *streams.Client, stream string, config streams.ProducerConfig, messages ...streams.Message) error {
	producer, err := client.NewProducer(ctx, stream, config)
	if err != nil {
		return err
	}
	return errors.Join(producer.Publish(ctx, messages...), producer.Close())
}

func publishWith(t testing.TB, client *streams.Client, stream string, config streams.ProducerConfig, messages ...streams.Message) {
	t.Helper()
	require.NoError(t, tryPublish(bounded(t), client, stream, config, messages...))
}

func publish(t testing.TB, client *streams.Client, stream string, messages ...streams.Message) {
	t.Helper()
	publishWith(t, client, stream, streams.ProducerConfig{}, messages...)
}

func newReader(t testing.TB, client *streams.Client, stream string, config streams.ReaderConfig) *streams.Reader {
	t.Helper()
	reader, err := client.NewReader(bounded(t), stream, config)
	require.NoError(t, err)
	return reader
}

// everything reads what a stream holds now.
func everything() streams.ReaderConfig {
	return streams.ReaderConfig{From: streams.First(), Until: streams.End()}
}

// unhandled reads what the named reader has not handled yet.
func unhandled() streams.ReaderConfig {
	return streams.ReaderConfig{Name: worker, From: streams.First(), Until: streams.End()}
}

// tryRead returns what a reader delivers, and the error that ended it.
func tryRead(ctx context.Context, client *streams.Client, stream string, config streams.ReaderConfig) ([]streams.Message, error) {
	reader, err := client.NewReader(ctx, stream, config)
	if err != nil {
		return nil, err
	}
	var messages []streams.Message
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			reader.Close()
			return messages, err
		}
		messages = append(messages, *m)
	}
	return messages, reader.Close()
}

func read(t testing.TB, client *streams.Client, stream string, config streams.ReaderConfig) []streams.Message {
	t.Helper()
	messages, err := tryRead(bounded(t), client, stream, config)
	require.NoError(t, err)
	return messages
}

// follow runs a reader until the test ends, or until stop, and passes on its
// messages' bodies.
func follow(t testing.TB, reader *streams.Reader) (delivered <-chan string, stop func()) {
	all, done := make(chan string, 1000), make(chan error, 1)
	go func() {
		done <- reader.Run(context.Background(), func(_ context.Context, m *streams.Message) error {
			all <- string(m.Body)
			return nil
		})
	}()
	stop = sync.OnceFunc(func() {
		assert.NoError(t, reader.Close())
		assert.NoError(t, <-done)
	})
	t.Cleanup(stop)
	return all, stop
}

func take[T any](t testing.TB, from <-chan T, n int) []T {
	t.Helper()
	all := make([]T, n)
	for i := range all {
		all[i] = receive(t, from)
	}
	return all
}

// closedAddress returns a loopback port on which nothing listens. It is the near
// end of a connection, so no other program is given it meanwhile.
func closedAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

// logBuffer collects a client's log at every level.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) option() streams.Option {
	return streams.WithLogger(slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug})))
}
