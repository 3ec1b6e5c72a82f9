package faults_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// onEmptyAndUsed runs a test on a new stream, and on one with a history that a
// Next reader must not see.
func onEmptyAndUsed(t *testing.T, test func(*testing.T, protocol, stream)) {
	onBoth(t, func(t *testing.T, p protocol) {
		t.Run("empty", func(t *testing.T) { test(t, p, newStream(t)) })
		t.Run("used", func(t *testing.T) {
			s := newStream(t)
			s.fill(t, 1001, 1050)
			test(t, p, s)
		})
	})
}

func requireReads(t *testing.T, reader *follower, n uint64) {
	t.Helper()
	require.NoError(t, reader.WaitCaughtUp(limited(t, patience)))
	require.Equal(t, exactly(n), reader.tally())
}

func TestNextReaderCutBeforeItsFirstDelivery(t *testing.T) {
	t.Parallel()
	onEmptyAndUsed(t, func(t *testing.T, p protocol, s stream) {
		v := newProxiedClient(t, p)
		reader := follow(t, s.reader(t, v.Client, streams.ReaderConfig{From: streams.Next()}))
		v.disconnect()
		s.fill(t, 1, 10)
		s.fill(t, 11, 20)
		require.Zero(t, reader.tally())
		v.proxy.Resume()
		requireReads(t, reader, 20)
		assert.Positive(t, v.reconnects.Load())
	})
}

// An idleReader opens a named reader at Next, says so, and waits to be killed.
type idleReader struct {
	Name string
}

func (r idleReader) run(ctx context.Context, client *streams.Client, stream string) error {
	// No timed save may stand in for the one at the start.
	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{Name: r.Name, CommitInterval: time.Hour})
	if err != nil {
		return err
	}
	fmt.Println("open")
	return reader.Run(ctx, func(_ context.Context, m *streams.Message) error {
		return fmt.Errorf("got message %d from before the start", numberOf(m))
	})
}

func TestNextReaderKilledBeforeItsFirstDelivery(t *testing.T) {
	t.Parallel()
	onEmptyAndUsed(t, func(t *testing.T, p protocol, s stream) {
		c := startChild(t, job{URL: p.url(), Stream: s.name, Idle: &idleReader{Name: "late"}})
		await(t, "the reader to open", func() bool {
			c.requireRunning(t)
			return c.stdout.String() != ""
		})
		c.kill(t)
		s.fill(t, 1, 10)
		s.fill(t, 11, 20)
		requireReads(t, follow(t, s.reader(t, dial(t, p.url()), streams.ReaderConfig{Name: "late"})), 20)
	})
}

// A pair is a producer and a reader that have passed message 1 through a proxiedClient.
type pair struct {
	stream        stream
	proxiedClient *proxiedClient
	producer      *streams.Producer
	reader        *follower
}

func newPair(t *testing.T, v *proxiedClient) pair {
	s := newStream(t)
	p := pair{
		stream: s, proxiedClient: v,
		producer: s.producer(t, v.Client, streams.ProducerConfig{}),
		reader:   follow(t, s.reader(t, v.Client, streams.ReaderConfig{From: streams.First()})),
	}
	require.NoError(t, p.producer.Publish(limited(t, patience), numbered(1, bodyBytes)))
	p.reader.awaitNumber(t, 1)
	return p
}

// publishUntilRefused returns how many of the producer's messages were confirmed
// before one failed, given how many were so far.
func (p pair) publishUntilRefused(t *testing.T, confirmed uint64) uint64 {
	ctx := limited(t, patience)
	for p.producer.Publish(ctx, numbered(confirmed+1, bodyBytes)) == nil {
		confirmed++
	}
	return confirmed
}

func (p pair) requireStopped(t *testing.T, cause error, confirmed uint64) {
	err := p.producer.Publish(limited(t, patience), numbered(confirmed+1, bodyBytes))
	require.ErrorIs(t, err, cause)
	var failure *streams.ProducerError
	require.ErrorAs(t, err, &failure)
	assert.EqualValues(t, confirmed, failure.Confirmed)
	assert.ErrorIs(t, p.producer.Send(t.Context(), numbered(confirmed+2, bodyBytes)), cause)
	assert.ErrorIs(t, p.reader.failure(t), cause)
	assert.ErrorIs(t, p.reader.Stats(t.Context()).LastError, cause)
	p.proxiedClient.awaitLog(t, "level=ERROR", "the producer stopped", p.stream.name)
	p.proxiedClient.awaitLog(t, "level=ERROR", "the reader stopped", p.stream.name)
}

// awaitLog waits for a line that has all the parts.
func (v *proxiedClient) awaitLog(t *testing.T, parts ...string) {
	t.Helper()
	await(t, fmt.Sprintf("a log line with %q", parts), func() bool {
		for line := range strings.Lines(v.log.String()) {
			found := true
			for _, part := range parts {
				found = found && strings.Contains(line, part)
			}
			if found {
				return true
			}
		}
		return false
	})
}

func TestDeletedStreamIsFinal(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, via protocol) {
		t.Run("connected", func(t *testing.T) {
			p := newPair(t, newProxiedClient(t, via))
			require.NoError(t, p.stream.direct.Delete(limited(t, patience), p.stream.name))
			// The broker answers the delete before it has stopped the stream's writer.
			p.requireStopped(t, streams.ErrStreamNotFound, p.publishUntilRefused(t, 1))
		})
		t.Run("during an outage", func(t *testing.T) {
			p := newPair(t, newProxiedClient(t, via))
			p.proxiedClient.disconnect()
			require.NoError(t, p.stream.direct.Delete(limited(t, patience), p.stream.name))
			p.proxiedClient.proxy.Resume()
			p.requireStopped(t, streams.ErrStreamNotFound, 1)
		})
	})
}

// The broker's coordinator answers a delete once it has recorded it, and then has
// a supervisor stop the stream's writer. Pausing the supervisor holds that gap
// open, for the whole broker, so this test is not parallel.
func TestProducerStopsWhenADeletedStreamsWriterStopsLate(t *testing.T) {
	p := newPair(t, newProxiedClient(t, native))
	resume := sync.OnceFunc(func() { ctl(t, "eval", "sys:resume(osiris_server_sup).") })
	ctl(t, "eval", "sys:suspend(osiris_server_sup).")
	defer resume()

	require.NoError(t, p.stream.direct.Delete(limited(t, patience), p.stream.name))
	require.NoError(t, p.producer.Publish(limited(t, patience), numbered(2, bodyBytes)), "the writer still confirms")
	resume()
	p.requireStopped(t, streams.ErrStreamNotFound, p.publishUntilRefused(t, 2))
}

func TestRevokedAccessIsFinal(t *testing.T) {
	t.Parallel()
	user, password := "revoked", "a-secret-password"
	ctl(t, "add_user", user, password)
	defer ctl(t, "delete_user", user)
	ctl(t, "set_permissions", user, ".*", ".*", ".*")
	pairs := map[protocol]pair{}
	for _, via := range protocols {
		pairs[via] = newPair(t, newProxiedClientAs(t, via, url.UserPassword(user, password)))
	}
	ctl(t, "set_permissions", user, "^$", "^$", "^$")
	onBoth(t, func(t *testing.T, via protocol) {
		p := pairs[via]
		p.proxiedClient.proxy.Cut() // The broker does not check an open link again.
		p.requireStopped(t, streams.ErrAccessDenied, 1)
		assert.NotContains(t, p.proxiedClient.log.String(), password)
	})
}

func TestStateChangesAreLogged(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, via protocol) {
		p := newPair(t, newProxiedClient(t, via))
		p.proxiedClient.disconnect()
		for _, role := range []string{"role=producer", "role=reader"} {
			p.proxiedClient.awaitLog(t, "level=WARN", "link lost", role, p.stream.name, "error=")
		}
		assert.NotContains(t, p.proxiedClient.log.String(), "link restored")
		p.proxiedClient.proxy.Resume()
		for _, role := range []string{"role=producer", "role=reader"} {
			p.proxiedClient.awaitLog(t, "level=INFO", "link restored", role, p.stream.name)
		}
	})
}

func TestStreamRecreatedDuringAnOutage(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, p protocol) {
		group := subtests{t: t}
		defer group.wait()
		for name, messages := range map[string]uint64{"empty": 0, "shorter": 5, "longer": 50} {
			group.run(name, func(t *testing.T) {
				s, v, ctx := newStream(t), newProxiedClient(t, p), limited(t, patience)
				s.fill(t, 1, 20)
				reader := follow(t, s.reader(t, v.Client, streams.ReaderConfig{From: streams.First()}))
				reader.awaitNumber(t, 20)
				v.disconnect()
				require.NoError(t, s.direct.Delete(ctx, s.name))
				require.NoError(t, s.direct.Declare(ctx, s.name, streams.StreamConfig{}))
				s.fill(t, 1001, 1000+messages)
				v.proxy.Resume()
				assert.ErrorIs(t, reader.failure(t), streams.ErrRecreated)
				assert.Equal(t, exactly(20), reader.tally())
			})
		}
	})
}
