// Package integration_test runs the public API against real single-node brokers,
// over both protocols and beside RabbitMQ's own Go clients.
package integration_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/logs"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
)

// patience bounds every wait. It is long because the machine may be busy.
const patience = 90 * time.Second

// lazyBroker starts on first use, so that a single test pays only for its own.
type lazyBroker struct {
	options testbroker.Options
	once    sync.Once
	broker  *testbroker.Broker
	err     error
}

var (
	shared lazyBroker
	// private is for the tests that need TLS, OAuth 2, MQTT or users of their own.
	private = lazyBroker{options: testbroker.Options{TLS: true, OAuth: true, MQTT: true, Management: true}}
)

func (l *lazyBroker) get(t testing.TB) *testbroker.Broker {
	t.Helper()
	l.once.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		defer cancel()
		l.broker, l.err = testbroker.Start(ctx, l.options)
	})
	require.NoError(t, l.err)
	return l.broker
}

func (l *lazyBroker) stop() error {
	if l.broker == nil {
		return nil
	}
	return l.broker.Stop()
}

func TestMain(m *testing.M) {
	logs.SetLogger(slog.New(slog.DiscardHandler))
	// Defaults that the command line overrides. The tests mostly wait, so more of
	// them can run at once than there are cores.
	err := errors.Join(flag.Set("test.parallel", "8"),
		flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "50"), flag.Set("rapid.nofailfile", "true"))
	code := m.Run()
	if err = errors.Join(err, shared.stop(), private.stop()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// protocol is named as its transport is.
type protocol string

const (
	native protocol = "native"
	amqp   protocol = "amqp"
)

var protocols = []protocol{native, amqp}

func (p protocol) other() protocol { return pick(p, amqp, native) }

func (p protocol) url(b *testbroker.Broker) string { return pick(p, b.NativeURL(), b.AMQPURL()) }

func (p protocol) address(b *testbroker.Broker) string {
	return pick(p, b.Nodes[0].NativeAddr, b.Nodes[0].AMQPAddr)
}

func (p protocol) scheme() string { return pick(p, "rabbitmq-stream://", "amqp://") }

func (p protocol) tlsScheme() string { return pick(p, "rabbitmq-stream+tls://", "amqps://") }

func (p protocol) tlsAddress(b *testbroker.Broker) string {
	return pick(p, b.Nodes[0].NativeTLSAddr, b.Nodes[0].AMQPTLSAddr)
}

func pick[T any](p protocol, onNative, onAMQP T) T {
	if p == native {
		return onNative
	}
	return onAMQP
}

// onBoth runs a test for each protocol, in parallel with other tests.
func onBoth(t *testing.T, test func(t *testing.T, p protocol)) {
	t.Parallel()
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

func isRabbitMQ3(b *testbroker.Broker) bool { return strings.HasPrefix(b.Version(), "3.") }

// bounded returns the context for one step of a test.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// briefly returns the context for a call that is expected to block.
func briefly(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 20*time.Millisecond, what)
}

func receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value, open := <-from:
		require.True(t, open, "the channel was closed")
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
		panic("unreachable")
	}
}
