//go:build unix

package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

// patience limits every wait, and is reached only when something is broken.
const patience = 2 * time.Minute

// broker is started by the first benchmark, so that a run of tests needs none.
var broker *testbroker.Broker

var startBroker = sync.OnceValue(func() (err error) {
	if broker, err = testbroker.Start(context.Background(), testbroker.Options{}); err == nil {
		fmt.Println("rabbitmq:", broker.Version())
	}
	return err
})

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard) // the vendor's client would log into the result lines
	code := m.Run()
	if broker != nil {
		if err := broker.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// mode is the feature that a case turns on.
type mode string

const (
	plain   mode = "plain"
	packed  mode = "packed"  // many messages in one log entry
	named   mode = "named"   // deduplication, or a reader's default checkpoints
	headers mode = "headers" // named, with three headers
	reuse   mode = "reuse"   // a reader that overwrites its buffers
	bundled mode = "bundled" // many messages in one message

	namedPacked  mode = "named-packed"
	namedBundled mode = "named-bundled"
)

func (m mode) packs() bool   { return m == packed || m == namedPacked }
func (m mode) bundles() bool { return m == bundled || m == namedBundled }

func (m mode) deduplicates() bool {
	return m == named || m == headers || m == namedPacked || m == namedBundled
}

func (m mode) headers() map[string]any {
	if m != headers {
		return nil
	}
	return map[string]any{"tenant": "north-east", "kind": "order.placed", "attempt": int64(1)}
}

// target is the stream that a client works on, and how.
type target struct {
	stream string
	size   int // of each body
	mode   mode
	chunks chunking // of a stream to be read
}

// publisher is one client's way to publish.
type publisher interface {
	// publish sends body count times, and does not keep it. It is safe for
	// concurrent use, unless the mode deduplicates.
	publish(body []byte, count int) error
	// settle waits for the confirms of all that was sent, and returns how many
	// messages have been confirmed since the start.
	settle() (int, error)
}

// reader calls handle with each body from the first on, until ctx ends.
type reader func(ctx context.Context, handle func(body []byte)) error

// client connects at once, and closes what it opened when the run ends.
type client struct {
	name      string
	publisher func(*testing.B, target) publisher
	reader    func(*testing.B, target) reader
}

var quiet = streams.WithLogger(slog.New(slog.DiscardHandler))

// A stream that is only written keeps little, so that the broker reuses the page
// cache and the disk does not set the pace for everyone.
var (
	rolling = streams.StreamConfig{MaxBytes: 128 << 20, SegmentBytes: 64 << 20}
	keeping = streams.StreamConfig{MaxBytes: 2 << 30}
)

// newStream declares a stream that lasts as long as b's run.
func newStream(b *testing.B, config streams.StreamConfig) (name string, admin *streams.Client) {
	require.NoError(b, startBroker())
	admin, err := streams.Dial(b.Context(), broker.NativeURL(), quiet)
	require.NoError(b, err)
	b.Cleanup(func() { admin.Close() })
	name = "bench." + rand.Text()
	require.NoError(b, admin.Declare(b.Context(), name, config))
	b.Cleanup(func() { require.NoError(b, admin.Delete(context.Background(), name)) })
	_, err = admin.Extents(b.Context(), name) // waits for a leader, which the peers would not
	require.NoError(b, err)
	return name, admin
}

func newBody(size int) []byte {
	body := make([]byte, size)
	rand.Read(body)
	return body
}

// together runs work on n goroutines, and returns the first error of any.
func together(n int, work func(i int) error) error {
	results := make(chan error, n)
	for i := range n {
		go func() { results <- work(i) }()
	}
	var first error
	for range n {
		if err := <-results; first == nil {
			first = err
		}
	}
	return first
}
