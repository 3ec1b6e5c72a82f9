// Package retention_test checks, on every backend that reaches a real broker, that
// a loss to retention is always reported, and only a loss.
package retention_test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/logs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/native"
	"github.com/runnel/runnel/native/official"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

const (
	// patience bounds a whole test, and is reached only when it fails.
	patience = 3 * time.Minute
	poll     = 10 * time.Millisecond

	segmentBytes = 100_000
	burstBytes   = 50_000

	rare, common = "rare", "common"
	readerName   = "reader"
)

var broker *testbroker.Broker

func TestMain(m *testing.M) {
	logs.SetLogger(slog.New(slog.DiscardHandler))
	// The tests mostly wait, so more of them can run at once than there are cores.
	err := flag.Set("test.parallel", "8")
	if err == nil {
		broker, err = testbroker.Start(context.Background(), testbroker.Options{})
	}
	code := 1
	if err == nil {
		code, err = m.Run(), broker.Stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

var (
	bothProtocols = []string{"native", "amqp"}
	allBackends   = []string{"native", "amqp", "official"}
)

// scene is one short stream, and a native client that writes to it.
type scene struct {
	*testing.T
	ctx      context.Context
	stream   string
	admin    *streams.Client
	producer *streams.Producer
}

func newScene(t *testing.T) *scene {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	admin, err := streams.Dial(ctx, broker.NativeURL(), streams.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	s := &scene{T: t, ctx: ctx, stream: "retention." + rand.Text()[:12], admin: admin}
	require.NoError(t, admin.Declare(ctx, s.stream, streams.StreamConfig{MaxBytes: 4 * segmentBytes, SegmentBytes: segmentBytes}))
	s.producer, err = admin.NewProducer(ctx, s.stream, streams.ProducerConfig{Bundle: true})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, s.producer.Close())
		for _, name := range []string{s.stream, sidename.For("checkpoint", s.stream, readerName), sidename.For("group", s.stream, readerName)} {
			if err := admin.Delete(context.Background(), name); !errors.Is(err, streams.ErrStreamNotFound) {
				assert.NoError(t, err)
			}
		}
		assert.NoError(t, admin.Close())
	})
	return s
}

// on runs a test for each backend, in parallel with other tests.
func on(t *testing.T, backends []string, test func(*scene, *user)) {
	t.Parallel()
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			test(s, s.user(backend))
		})
	}
}

func (s *scene) eventually(what string, holds func() bool) {
	s.Helper()
	for !holds() {
		require.NoError(s, s.ctx.Err(), "waiting until %s", what)
		time.Sleep(poll)
	}
}

// publish stores a message in a chunk of its own. Its ID is what tests compare.
func (s *scene) publish(id, filter string, size int) {
	s.Helper()
	require.NoError(s, s.producer.Publish(s.ctx, streams.Message{ID: id, Filter: filter, Body: make([]byte, size)}))
}

// track stores a tracking entry, which takes an offset.
func (s *scene) track() {
	s.Helper()
	tracker, _ := transport.Find[transport.OffsetTracker](s.admin.Transport())
	require.NoError(s, tracker.StoreOffset(s.ctx, s.stream, rand.Text(), s.extent().Next))
}

func (s *scene) extent() streams.Extent {
	s.Helper()
	extents, err := s.admin.Extents(s.ctx, s.stream)
	require.NoError(s, err)
	return extents[0]
}

// burst publishes common messages, and waits until retention has removed all that
// came before, and half of these. It calls each after every one, and returns their IDs.
func (s *scene) burst(each ...func(id string)) (ids []string) {
	s.Helper()
	const removed = 12 // more than tracking entries could explain
	end := s.extent().Next
	for range 2 * removed {
		id := fmt.Sprintf("burst %d+%d", end, len(ids))
		ids = append(ids, id)
		s.publish(id, common, burstBytes)
		for _, after := range each {
			after(id)
		}
	}
	s.awaitStatistics(end + removed)
	return ids
}

// awaitStatistics waits until running readers see what retention did to the files.
func (s *scene) awaitStatistics(first uint64) {
	s.Helper()
	s.eventually("the statistics follow", func() bool {
		// The broker may drop a connection that reads a segment as it is removed.
		link, err := s.admin.Transport().Subscribe(s.ctx, transport.SubscriptionConfig{Stream: s.stream})
		if err != nil {
			return false
		}
		defer link.Close()
		_, _ = link.Oldest(s.ctx) // only the first answer is from the files
		oldest, _ := link.Oldest(s.ctx)
		return oldest >= first
	})
}

// user is a client whose connections a test can cut, and whose warnings it sees.
type user struct {
	*scene
	backend string
	client  *streams.Client
	proxy   *faultproxy.Proxy
	// warnings counts those about retention.
	warnings atomic.Int64
}

func (s *scene) user(backend string) *user {
	var (
		u       = &user{scene: s, backend: backend}
		options = transport.Options{QuietPeriod: testbroker.QuietPeriod}
		link    transport.Transport
		err     error
	)
	switch backend {
	case "amqp":
		u.proxy = faultproxy.New(s, broker.Nodes[0].AMQPAddr)
		link, err = amqp.Dial(s.ctx, u.proxy.URL(broker.AMQPURL()), options)
	case "native":
		u.proxy = faultproxy.New(s, broker.Nodes[0].NativeAddr)
		link, err = native.Dial(s.ctx, u.proxy.URL(broker.NativeURL()), options)
	default:
		link, err = official.Dial(s.ctx, broker.NativeURL(), options)
	}
	require.NoError(s, err)
	u.client = streams.New(link, streams.WithLogger(slog.New(slog.NewTextHandler(u, nil))), streams.WithCloseTimeout(patience))
	s.Cleanup(func() {
		if u.proxy != nil {
			u.proxy.Resume()
		}
		u.client.Close()
	})
	return u
}

func (u *user) Write(line []byte) (int, error) {
	if text := string(line); strings.Contains(text, "level=WARN") && strings.Contains(text, "retention ") {
		u.warnings.Add(1)
	}
	u.Logf("%s: %s", u.backend, line)
	return len(line), nil
}

// disconnect keeps the client away from the broker until proxy.Resume.
func (u *user) disconnect() {
	u.proxy.Refuse()
	u.proxy.Cut()
}

// run is a reader at work beside the test.
type run struct {
	*user
	reader *streams.Reader
	ended  chan struct{}
	err    error

	gate sync.RWMutex // blocks the handler, once it has noted its message
	mu   sync.Mutex
	ids  []string
}

func named(from streams.Position, filters ...string) streams.ReaderConfig {
	return streams.ReaderConfig{Name: readerName, From: from, Filters: filters}
}

// start returns once the reader has its place.
func (u *user) start(config streams.ReaderConfig) *run {
	u.Helper()
	var active atomic.Bool
	if config.SingleActive {
		config.OnActive = func(_ string, now bool) { active.Store(now) }
	}
	reader, err := u.client.NewReader(u.ctx, u.stream, config)
	require.NoError(u, err)
	r := &run{user: u, reader: reader, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.err = reader.Run(u.ctx, func(_ context.Context, m *streams.Message) error {
			r.mu.Lock()
			r.ids = append(r.ids, m.ID)
			r.mu.Unlock()
			r.gate.RLock()
			defer r.gate.RUnlock()
			return nil
		})
	}()
	u.eventually("the member is active", func() bool { return !config.SingleActive || active.Load() || r.hasEnded() })
	return r
}

func (r *run) delivered() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ids)
}

func (r *run) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

// reach returns nil once a message has come to the handler, or what ended the run.
func (r *run) reach(id string) error {
	r.Helper()
	r.eventually("the reader gets "+id, func() bool { return r.hasEnded() || slices.Contains(r.delivered(), id) })
	if slices.Contains(r.delivered(), id) {
		return nil
	}
	require.Error(r, r.err, "the run ended before %s", id)
	return r.err
}

// deliver publishes a match, and waits for it.
func (r *run) deliver(id string) error {
	r.Helper()
	r.publish(id, rare, 10)
	return r.reach(id)
}

// block holds up the handler in a new message, until the result is called.
func (r *run) block(id string) (unblock func()) {
	r.Helper()
	r.gate.Lock()
	unblock = sync.OnceFunc(r.gate.Unlock)
	r.Cleanup(unblock)
	require.NoError(r, r.deliver(id))
	return unblock
}

func (r *run) stop() {
	r.Helper()
	require.NoError(r, r.reader.Close())
	<-r.ended
}

func (u *user) ref(store offsets.Store) streams.ReaderRef {
	return streams.ReaderRef{Stream: u.stream, Name: readerName, Store: store}
}
