package faults_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

// patience limits every wait for something that must happen.
const patience = 2 * time.Minute

// A protocol is one of the broker's two listeners.
type protocol string

const (
	native protocol = "native"
	amqp   protocol = "amqp"
)

var protocols = []protocol{native, amqp}

func (p protocol) url() string {
	if p == native {
		return broker.NativeURL()
	}
	return broker.AMQPURL()
}

func (p protocol) addr() string {
	if p == native {
		return broker.Nodes[0].NativeAddr
	}
	return broker.Nodes[0].AMQPAddr
}

// subtests runs subtests all at once, and waits for them. Unlike Parallel it is
// not limited by the number of processors.
type subtests struct {
	t   *testing.T
	all sync.WaitGroup
}

func (g *subtests) run(name string, test func(*testing.T)) {
	g.all.Go(func() { g.t.Run(name, test) })
}

func (g *subtests) wait() { g.all.Wait() }

func onBoth(t *testing.T, test func(*testing.T, protocol)) {
	group := subtests{t: t}
	for _, p := range protocols {
		group.run(string(p), func(t *testing.T) { test(t, p) })
	}
	group.wait()
}

func limited(tb testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), limit)
	tb.Cleanup(cancel)
	return ctx
}

func await(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		require.True(tb, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

func receive[T any](tb testing.TB, what string, from <-chan T) (value T) {
	tb.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		tb.Fatalf("gave up waiting for %s", what)
	}
	return value
}

func ctl(tb testing.TB, args ...string) string {
	tb.Helper()
	// Not the test's context, which has ended by the time of a clean-up.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	output, err := broker.Ctl(ctx, args...)
	require.NoError(tb, err)
	return output
}

// persistDeclarations keeps a kill from undoing them, as it can on RabbitMQ 3.
func persistDeclarations(tb testing.TB) {
	if strings.HasPrefix(broker.Version(), "3.") {
		ctl(tb, "eval", "mnesia:sync_log().")
	}
}

// A syncBuffer collects text from several goroutines.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *syncBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *syncBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *syncBuffer) showOnFailure(tb testing.TB, title string) {
	tb.Cleanup(func() {
		if text := s.String(); tb.Failed() && text != "" {
			tb.Logf("%s:\n%s", title, text[max(0, len(text)-3000):])
		}
	})
}

// A proxiedClient is a client whose every connection passes through its own proxy.
type proxiedClient struct {
	*streams.Client
	proxy       *faultproxy.Proxy
	log         syncBuffer
	reconnects  atomic.Int64
	onReconnect atomic.Pointer[func()]
}

func newProxiedClient(tb testing.TB, p protocol, options ...streams.Option) *proxiedClient {
	return newProxiedClientAs(tb, p, url.UserPassword("guest", "guest"), options...)
}

func newProxiedClientAs(tb testing.TB, p protocol, user *url.Userinfo, options ...streams.Option) *proxiedClient {
	tb.Helper()
	v := &proxiedClient{proxy: faultproxy.New(tb, p.addr())}
	v.log.showOnFailure(tb, "the client's log")
	address, err := url.Parse(v.proxy.URL(p.url()))
	require.NoError(tb, err)
	address.User = user
	v.Client = dial(tb, address.String(), append(options,
		streams.WithLogger(slog.New(slog.NewTextHandler(&v.log, nil))),
		streams.WithHooks(streams.Hooks{Reconnected: v.reconnected}))...)
	return v
}

func (v *proxiedClient) reconnected(streams.Reconnect) {
	v.reconnects.Add(1)
	if tell := v.onReconnect.Load(); tell != nil {
		(*tell)()
	}
}

// disconnect keeps the client from the broker until the proxy resumes.
func (v *proxiedClient) disconnect() {
	v.proxy.Refuse()
	v.proxy.Cut()
}

func quietly() streams.Option { return streams.WithLogger(slog.New(slog.DiscardHandler)) }

func dial(tb testing.TB, address string, options ...streams.Option) *streams.Client {
	tb.Helper()
	defaults := []streams.Option{quietly(), streams.WithQuietPeriod(testbroker.QuietPeriod)}
	client, err := streams.Dial(limited(tb, patience), address, append(defaults, options...)...)
	require.NoError(tb, err)
	tb.Cleanup(func() { client.Close() })
	return client
}

// A stream is declared for one test, with a client that bypasses the proxies.
type stream struct {
	name   string
	direct *streams.Client
}

func newStream(tb testing.TB) stream {
	tb.Helper()
	s := stream{name: "faults-" + rand.Text(), direct: dial(tb, native.url())}
	require.NoError(tb, s.direct.Declare(limited(tb, patience), s.name, streams.StreamConfig{}))
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_ = s.direct.Delete(ctx, s.name) // only to free the disk early; some tests have done it
	})
	return s
}

func (s stream) producer(tb testing.TB, client *streams.Client, config streams.ProducerConfig) *streams.Producer {
	tb.Helper()
	producer, err := client.NewProducer(limited(tb, patience), s.name, config)
	require.NoError(tb, err)
	return producer
}

func (s stream) reader(tb testing.TB, client *streams.Client, config streams.ReaderConfig) *streams.Reader {
	tb.Helper()
	reader, err := client.NewReader(limited(tb, patience), s.name, config)
	require.NoError(tb, err)
	return reader
}

// fill stores the messages numbered first to last.
func (s stream) fill(tb testing.TB, first, last uint64) {
	tb.Helper()
	s.fillWith(tb, streams.ProducerConfig{}, first, last)
}

func (s stream) fillWith(tb testing.TB, config streams.ProducerConfig, first, last uint64) {
	tb.Helper()
	producer := s.producer(tb, s.direct, config)
	ctx := limited(tb, patience)
	for n := first; n <= last; n++ {
		require.NoError(tb, producer.Send(ctx, numbered(n, bodyBytes)))
	}
	require.NoError(tb, producer.Flush(ctx))
	require.NoError(tb, producer.Close())
}

// each calls see for every stored message.
func (s stream) each(tb testing.TB, see func(*streams.Message)) {
	tb.Helper()
	reader := s.reader(tb, s.direct, streams.ReaderConfig{From: streams.First(), Until: streams.End(), ReuseBuffers: true})
	defer reader.Close()
	for m, err := range reader.Messages(limited(tb, patience)) {
		require.NoError(tb, err)
		see(m)
	}
}

func (s stream) stored(tb testing.TB) tally {
	tb.Helper()
	var a audit
	s.each(tb, a.see)
	return a.tally()
}
