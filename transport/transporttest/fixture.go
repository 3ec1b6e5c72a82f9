package transporttest

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	groups "github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

const (
	// testTimeout limits a test, and is reached only when it fails.
	testTimeout = 90 * time.Second
	// quietTime is how long a test watches for something that must not happen.
	quietTime    = 200 * time.Millisecond
	pollInterval = 10 * time.Millisecond // short, as most conditions are soon met
)

// fixture is one test's client. Its assertions end the test, so only the test's
// own goroutine may use it.
type fixture struct {
	*require.Assertions
	t         *testing.T
	ctx       context.Context
	config    Config
	client    *streams.Client
	transport transport.Transport
	log       *logLines
	toDelete  map[string]bool // streams to delete afterwards
}

func newFixture(t *testing.T, config Config, cleaner transport.Transport) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	f := &fixture{Assertions: require.New(t), t: t, ctx: ctx, config: config, log: &logLines{}, toDelete: map[string]bool{}}
	t.Cleanup(func() {
		cancel()
		if t.Failed() {
			t.Log("the clients logged:\n", f.log.list())
		}
		f.deleteStreams(cleaner)
	})
	return f.another()
}

func (f *fixture) deleteStreams(cleaner transport.Transport) {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	for name := range f.toDelete {
		if err := cleaner.Delete(ctx, name); !errors.Is(err, transport.ErrStreamNotFound) {
			assert.NoError(f.t, err, "delete %q", name)
		}
	}
}

// another returns the same test with a client of its own.
func (f *fixture) another(options ...streams.Option) *fixture {
	other := *f
	other.transport = f.config.Open(f.t)
	other.client = streams.New(other.transport, append([]streams.Option{
		f.logger(), streams.WithCloseTimeout(testTimeout / 2),
	}, options...)...)
	f.t.Cleanup(func() { other.client.Close() })
	return &other
}

func (f *fixture) logger() streams.Option {
	return streams.WithLogger(slog.New(slog.NewTextHandler(f.log, nil)))
}

func (f *fixture) lacks(feature Feature) bool { return slices.Contains(f.config.Lacks, feature) }

// supports reports whether the backend has all the features, and checks that it
// refuses the first that it lacks.
func (f *fixture) supports(feature Feature) bool {
	if !f.lacks(feature) {
		return true
	}
	var err error
	switch feature {
	case Compression:
		_, err = f.client.NewProducer(f.ctx, f.stream(), streams.ProducerConfig{Compression: streams.Gzip})
	case OffsetTracking:
		_, err = offsets.NewServer(f.transport)
	case Placement:
		err = f.client.Declare(f.ctx, f.name(), placed())
	case SingleActive:
		_, err = f.openReader(f.stream(), streams.ReaderConfig{From: streams.First(), Name: "group", SingleActive: true})
	}
	f.ErrorIs(err, errors.ErrUnsupported, "the backend is said to lack %s", feature)
	return false
}

// name returns a name that no stream has yet.
func (f *fixture) name() string {
	name := "conformance." + rand.Text()[:12]
	f.toDelete[name] = true
	return name
}

func (f *fixture) declare(config streams.StreamConfig) string {
	f.t.Helper()
	name := f.name()
	f.NoError(f.client.Declare(f.ctx, name, config))
	return name
}

// stream returns a new stream that holds the messages.
func (f *fixture) stream(messages ...streams.Message) string {
	f.t.Helper()
	name := f.declare(streams.StreamConfig{MaxAge: time.Hour})
	if len(messages) > 0 {
		f.publish(name, messages...)
	}
	return name
}

// recreate replaces a stream with an empty one.
func (f *fixture) recreate(stream string) {
	f.t.Helper()
	f.NoError(f.client.Delete(f.ctx, stream))
	f.NoError(f.client.Declare(f.ctx, stream, streams.StreamConfig{MaxAge: time.Hour}))
}

// deleteStateLater notes the streams in which a name keeps its state.
func (f *fixture) deleteStateLater(kind, stream, name string) {
	if name == "" {
		return
	}
	partitions, _ := f.transport.Partitions(f.ctx, stream) // a missing stream has none
	for _, partition := range partitions {
		f.toDelete[sidename.For(kind, partition, name)] = true
	}
}

func (f *fixture) producer(stream string, config streams.ProducerConfig) *streams.Producer {
	f.t.Helper()
	f.deleteStateLater("sequence", stream, config.Name)
	producer, err := f.client.NewProducer(f.ctx, stream, config)
	f.NoError(err)
	return producer
}

func (f *fixture) publish(stream string, messages ...streams.Message) {
	f.t.Helper()
	f.publishWith(stream, streams.ProducerConfig{}, messages...)
}

func (f *fixture) publishWith(stream string, config streams.ProducerConfig, messages ...streams.Message) {
	f.t.Helper()
	producer := f.producer(stream, config)
	f.NoError(producer.Publish(f.ctx, messages...))
	f.NoError(producer.Close())
}

// publishApart stores each message in a chunk of its own.
func (f *fixture) publishApart(stream string, messages ...streams.Message) {
	f.t.Helper()
	producer := f.producer(stream, streams.ProducerConfig{})
	for _, m := range messages {
		f.NoError(producer.Publish(f.ctx, m))
	}
	f.NoError(producer.Close())
}

// makeGap takes an offset without storing a message, on a backend that can.
func (f *fixture) makeGap(stream string) {
	f.t.Helper()
	if tracker, ok := transport.Find[transport.OffsetTracker](f.transport); ok {
		f.NoError(tracker.StoreOffset(f.ctx, stream, rand.Text(), 0))
	}
}

func (f *fixture) openReader(stream string, config streams.ReaderConfig) (*streams.Reader, error) {
	f.deleteStateLater("checkpoint", stream, config.Name)
	if config.SingleActive {
		f.toDelete[groups.Stream(stream, config.Name)] = true
		f.toDelete[groups.RosterStream(stream, config.Name)] = true
	}
	return f.client.NewReader(f.ctx, stream, config)
}

func (f *fixture) reader(stream string, config streams.ReaderConfig) *streams.Reader {
	f.t.Helper()
	reader, err := f.openReader(stream, config)
	f.NoError(err)
	return reader
}

// collect runs a reader to its end, or to its error.
func (f *fixture) collect(reader *streams.Reader) (messages []*streams.Message, failure error) {
	for m, err := range reader.Messages(f.ctx) {
		f.NoError(failure, "an error must be the last thing yielded")
		failure = err
		if err == nil {
			messages = append(messages, m)
		}
	}
	return messages, failure
}

// drain runs a reader to its end, and closes it.
func (f *fixture) drain(reader *streams.Reader) []*streams.Message {
	f.t.Helper()
	messages, err := f.collect(reader)
	f.NoError(err)
	f.NoError(reader.Close())
	return messages
}

// take breaks out of the loop at the nth message, which so stays unhandled.
func (f *fixture) take(reader *streams.Reader, n int) (messages []*streams.Message) {
	f.t.Helper()
	for m, err := range reader.Messages(f.ctx) {
		f.NoError(err, "after %d of %d messages", len(messages), n)
		messages = append(messages, m)
		if len(messages) == n {
			break
		}
	}
	f.Len(messages, n)
	return messages
}

func (f *fixture) read(stream string, config streams.ReaderConfig) []*streams.Message {
	f.t.Helper()
	return f.drain(f.reader(stream, config))
}

// stored returns all that a stream holds.
func (f *fixture) stored(stream string) []*streams.Message {
	f.t.Helper()
	return f.read(stream, whole(streams.ReaderConfig{}))
}

// whole makes a reader go from the first message to the present end.
func whole(config streams.ReaderConfig) streams.ReaderConfig {
	config.From, config.Until = streams.First(), streams.End()
	return config
}

// cancelled returns a context that has ended.
func (f *fixture) cancelled() context.Context {
	ctx, cancel := context.WithCancel(f.ctx)
	cancel()
	return ctx
}

// briefly returns a context that ends after quietTime.
func (f *fixture) briefly() context.Context {
	ctx, cancel := context.WithTimeout(f.ctx, quietTime)
	f.t.Cleanup(cancel)
	return ctx
}

// eventually polls on the test's goroutine, so that the condition may assert.
func (f *fixture) eventually(what string, condition func() bool) {
	f.t.Helper()
	for !condition() {
		f.NoError(f.ctx.Err(), "waiting until %s", what)
		time.Sleep(pollInterval)
	}
}

// start runs work beside the test. The result waits for it, and may be asked
// for more than once.
func (f *fixture) start(work func() error) (result func() error) {
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = work()
	}()
	return func() error {
		f.t.Helper()
		f.await(done, "the call returns")
		return err
	}
}

func (f *fixture) await(done <-chan struct{}, what string) {
	f.t.Helper()
	select {
	case <-done:
	case <-f.ctx.Done():
		f.FailNow("timed out waiting until " + what)
	}
}

// record is a list that goroutines share.
type record[T any] struct {
	mu    sync.Mutex
	items []T
}

func (r *record[T]) add(item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *record[T]) list() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

type logLines struct{ record[string] }

func (l *logLines) Write(line []byte) (int, error) {
	l.add(string(line))
	return len(line), nil
}
