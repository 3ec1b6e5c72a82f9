// Package cluster_test runs Runnel against three RabbitMQ nodes on loopback.
//
// The tests share one cluster. Those that stop nodes or change settings run one
// at a time and put things back; the others are parallel.
package cluster_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/pauses"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

const (
	// patience is generous because three nodes may share a busy machine.
	patience = 3 * time.Minute
	// groupTimeout spares the tests the broker's minute of waiting after a kill.
	groupTimeout = 3 * time.Second
	// unusableHost is a loopback address on which no node listens.
	unusableHost = "127.0.0.9"
	usableHost   = "127.0.0.1"
)

var shared struct {
	sync.Mutex
	broker  *testbroker.Broker
	options testbroker.Options
}

func TestMain(m *testing.M) {
	pauses.RunIfChild()
	code := m.Run()
	if shared.broker != nil {
		if err := shared.broker.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

type cluster struct{ *testbroker.Broker }

func sharedCluster(t *testing.T) cluster {
	return clusterWith(t, testbroker.Options{GroupTimeout: groupTimeout})
}

// clusterWith replaces the shared cluster if it was booted with other options,
// so that two never run at once.
func clusterWith(t *testing.T, options testbroker.Options) cluster {
	t.Helper()
	options.Nodes = 3
	shared.Lock()
	defer shared.Unlock()
	if shared.options != options {
		if shared.broker != nil {
			require.NoError(t, shared.broker.Stop())
		}
		broker, err := testbroker.Start(t.Context(), options)
		shared.broker, shared.options = broker, options
		require.NoError(t, err)
	}
	require.NotNil(t, shared.broker, "the cluster failed to start in an earlier test")
	return cluster{shared.broker}
}

// kill returns the function that brings the node back, which also runs if the
// test ends first.
func kill(t *testing.T, node *testbroker.Node) (revive func()) {
	t.Helper()
	require.NoError(t, node.Kill())
	revive = sync.OnceFunc(func() { require.NoError(t, node.Restart(context.Background())) })
	t.Cleanup(revive)
	return revive
}

// drain returns the function that revives the node, which also runs if the test ends
// first.
func drain(t *testing.T, node *testbroker.Node) (revive func()) {
	t.Helper()
	revive = sync.OnceFunc(func() { require.NoError(t, node.Revive(within(t))) })
	t.Cleanup(revive)
	require.NoError(t, node.Drain(within(t)))
	return revive
}

type protocol string

const (
	native protocol = "native"
	amqp   protocol = "amqp"
)

var protocols = []protocol{native, amqp}

func onEachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

func (p protocol) url(node *testbroker.Node) string {
	if p == native {
		return node.NativeURL()
	}
	return node.AMQPURL()
}

// list returns the URLs of all nodes, beginning with the one at index first.
func (p protocol) list(c cluster, first int) string {
	var urls []string
	for i := range c.Nodes {
		urls = append(urls, p.url(c.Nodes[(first+i)%len(c.Nodes)]))
	}
	return strings.Join(urls, ",")
}

// proxy returns a round-robin proxy to nodes, and its URL.
func (p protocol) proxy(t *testing.T, nodes ...*testbroker.Node) (*faultproxy.Proxy, string) {
	var targets []string
	for _, node := range nodes {
		targets = append(targets, map[protocol]string{native: node.NativeAddr, amqp: node.AMQPAddr}[p])
	}
	proxy := faultproxy.New(t, targets...)
	return proxy, proxy.URL(p.url(nodes[0]))
}

// dial returns a client whose log is shown if the test fails.
func dial(t *testing.T, urls string) *streams.Client {
	t.Helper()
	var log bytes.Buffer
	client, err := streams.Dial(within(t), urls, streams.WithCloseTimeout(time.Minute), streams.WithQuietPeriod(testbroker.QuietPeriod),
		streams.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := client.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() && log.Len() > 0 {
			t.Logf("log of the client of %s:\n%s", urls, &log)
		}
	})
	return client
}

// within returns a context for one step, which also works during cleanup.
func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// await polls on the test's own goroutine, so that check may fail the test.
func await(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// declare makes a stream with a new name, and deletes it with the test.
func declare(t *testing.T, client *streams.Client, config streams.StreamConfig) string {
	t.Helper()
	name := "cluster-" + strings.ToLower(rand.Text()[:10])
	config.MaxAge = time.Hour
	require.NoError(t, client.Declare(within(t), name, config))
	t.Cleanup(func() { require.NoError(t, client.Delete(within(t), name)) })
	return name
}

func newProducer(t *testing.T, client *streams.Client, stream string, config streams.ProducerConfig) *streams.Producer {
	t.Helper()
	producer, err := client.NewProducer(within(t), stream, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, producer.Close()) })
	return producer
}

func publish(t *testing.T, producer *streams.Producer, body string) {
	t.Helper()
	require.NoError(t, producer.Publish(within(t), streams.Message{Body: []byte(body)}))
}

// A follower is a running reader.
type follower struct {
	*streams.Reader
	bodies  chan string
	stopped chan struct{}
	err     error
}

// follow reads from the first message until the test ends.
func follow(t *testing.T, client *streams.Client, stream string, config streams.ReaderConfig) *follower {
	t.Helper()
	config.From = streams.First()
	reader, err := client.NewReader(within(t), stream, config)
	require.NoError(t, err)
	f := &follower{Reader: reader, bodies: make(chan string, 100), stopped: make(chan struct{})}
	go func() {
		defer close(f.stopped)
		f.err = reader.Run(context.Background(), func(_ context.Context, m *streams.Message) error {
			f.bodies <- string(m.Body)
			return nil
		})
	}()
	t.Cleanup(func() {
		require.NoError(t, reader.Close())
		<-f.stopped
	})
	return f
}

func (f *follower) next(t *testing.T) string {
	t.Helper()
	select {
	case body := <-f.bodies:
		return body
	case <-f.stopped:
		t.Fatalf("the reader stopped: %v", f.err)
	case <-time.After(patience):
		t.Fatalf("no message came; the last error was: %v", f.Stats(within(t)).LastError)
	}
	return ""
}
