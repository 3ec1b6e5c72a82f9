package faults_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

const (
	callLimit  = 500 * time.Millisecond
	closeLimit = time.Second
	// slack allows for a busy machine. It is well below the default limits for
	// dialling, closing and heartbeats, so none of those can rescue a call.
	slack = 4 * time.Second
)

// returnsWithin gives the result of a call, which must keep to a time limit.
func returnsWithin(t *testing.T, limit time.Duration, call func() error) error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	// Time is counted in short waits, so that a spell in which this process did not
	// run is not held against the call.
	const step = 10 * time.Millisecond
	for range (limit + slack) / step {
		select {
		case err := <-result:
			return err
		case <-time.After(step):
		}
	}
	t.Fatalf("still running %v after its limit of %v", slack, limit)
	return nil
}

// A callFixture has a client with something open for every call that can wait.
type callFixture struct {
	*proxiedClient
	stream, spare stream
	url           string

	plain, named           *streams.Producer
	loop, run, batches     *streams.Reader
	manual, timed, elected *streams.Reader
	delivered              *streams.Message // by manual
}

func newCallFixture(t *testing.T, p protocol) *callFixture {
	s := &callFixture{proxiedClient: newProxiedClient(t, p, streams.WithCloseTimeout(closeLimit)), stream: newStream(t), spare: newStream(t)}
	s.url = s.proxy.URL(p.url())
	s.stream.fill(t, 1, 1)
	open := func(config streams.ReaderConfig) *streams.Reader { return s.stream.reader(t, s.Client, config) }
	s.plain = s.stream.producer(t, s.Client, streams.ProducerConfig{})
	s.named = s.stream.producer(t, s.Client, streams.ProducerConfig{Name: "writer"})
	s.loop, s.run, s.batches = open(streams.ReaderConfig{}), open(streams.ReaderConfig{}), open(streams.ReaderConfig{})
	s.elected = open(streams.ReaderConfig{Name: "elected", SingleActive: true})
	s.manual = open(streams.ReaderConfig{Name: "manual", From: streams.First(), ManualCommit: true})
	for m, err := range s.manual.Messages(limited(t, patience)) {
		require.NoError(t, err)
		s.delivered = m
		break
	}
	// Its Close has a checkpoint to save.
	s.timed = open(streams.ReaderConfig{Name: "timed", From: streams.First(), Until: streams.End(), CommitInterval: time.Hour})
	require.NoError(t, s.timed.Run(limited(t, patience), ignore))
	return s
}

func ignore(context.Context, *streams.Message) error { return nil }

func second[T any](_ T, err error) error { return err }

// calls lists every public call that takes a context and can need the broker.
// CommitWith waits only for its caller.
func (s *callFixture) calls() map[string]func(context.Context) error {
	name := s.stream.name
	ref := func(reader string) streams.ReaderRef { return streams.ReaderRef{Stream: name, Name: reader} }
	newReader := func(config streams.ReaderConfig) func(context.Context) error {
		return func(ctx context.Context) error { return second(s.NewReader(ctx, name, config)) }
	}
	newProducer := func(config streams.ProducerConfig) func(context.Context) error {
		return func(ctx context.Context) error { return second(s.NewProducer(ctx, name, config)) }
	}
	return map[string]func(context.Context) error{
		"Dial": func(ctx context.Context) error {
			client, err := streams.Dial(ctx, s.url, quietly())
			if err == nil {
				client.Close()
			}
			return err
		},
		"Declare":          func(ctx context.Context) error { return s.Declare(ctx, name, streams.StreamConfig{}) },
		"Delete":           func(ctx context.Context) error { return s.Delete(ctx, s.spare.name) },
		"Exists":           func(ctx context.Context) error { return second(s.Exists(ctx, name)) },
		"Extents":          func(ctx context.Context) error { return second(s.Extents(ctx, name)) },
		"Checkpoints":      func(ctx context.Context) error { return second(s.Checkpoints(ctx, ref("timed"))) },
		"SetCheckpoint":    func(ctx context.Context) error { return s.SetCheckpoint(ctx, ref("set"), streams.First()) },
		"DeleteCheckpoint": func(ctx context.Context) error { return s.DeleteCheckpoint(ctx, ref("deleted")) },

		"NewProducer":       newProducer(streams.ProducerConfig{}),
		"NewProducer named": newProducer(streams.ProducerConfig{Name: "another"}),
		"Publish": func(ctx context.Context) error {
			return s.named.Publish(ctx, streams.Message{Sequence: 1})
		},
		"Send and Flush": func(ctx context.Context) error {
			for range 20 {
				if err := s.plain.Send(ctx, numbered(2, largeBytes)); err != nil {
					return errors.Join(err, s.plain.Flush(ctx))
				}
			}
			return s.plain.Flush(ctx)
		},

		"NewReader":               newReader(streams.ReaderConfig{}),
		"NewReader named":         newReader(streams.ReaderConfig{Name: "another"}),
		"NewReader single active": newReader(streams.ReaderConfig{Name: "elected", SingleActive: true}),
		"Messages": func(ctx context.Context) (last error) {
			for _, last = range s.loop.Messages(ctx) {
			}
			return last
		},
		"Run":               func(ctx context.Context) error { return s.run.Run(ctx, ignore) },
		"Run single active": func(ctx context.Context) error { return s.elected.Run(ctx, ignore) },
		"RunBatches": func(ctx context.Context) error {
			return s.batches.RunBatches(ctx, streams.BatchConfig{}, func(context.Context, []*streams.Message) error { return nil })
		},
		"Commit":       func(ctx context.Context) error { return s.manual.Commit(ctx, s.delivered) },
		"WaitCaughtUp": s.timed.WaitCaughtUp,
		"Stats": func(ctx context.Context) error {
			s.timed.Stats(ctx)
			return nil
		},
	}
}

// checkCalls makes all the calls at once, each with a short context.
func (s *callFixture) checkCalls(t *testing.T, check func(t *testing.T, call string, err error)) {
	group := subtests{t: t}
	defer group.wait()
	for name, call := range s.calls() {
		group.run(name, func(t *testing.T) {
			ctx := limited(t, callLimit)
			check(t, name, returnsWithin(t, callLimit, func() error { return call(ctx) }))
		})
	}
}

// checkCloses closes a producer and a reader, and leaves the rest to the client.
func (s *callFixture) checkCloses(t *testing.T) (producer, reader, client error) {
	return returnsWithin(t, closeLimit, s.plain.Close),
		returnsWithin(t, closeLimit, s.timed.Close),
		returnsWithin(t, closeLimit, s.Close)
}

func TestCallsKeepTheirLimitsWithoutABroker(t *testing.T) {
	t.Parallel()
	outages := map[string]func(*proxiedClient){
		"black hole": func(v *proxiedClient) { v.proxy.BlackHole() },
		"black hole in the handshake": func(v *proxiedClient) {
			v.proxy.BlackHole()
			v.proxy.Cut()
		},
		"cuts in the handshake": func(v *proxiedClient) {
			v.proxy.CutHandshakes(100_000, 100)
			v.proxy.Cut()
		},
	}
	group := subtests{t: t}
	defer group.wait()
	for name, begin := range outages {
		group.run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, p protocol) {
				s := newCallFixture(t, p)
				begin(s.proxiedClient)
				s.checkCalls(t, func(t *testing.T, call string, err error) {
					// Dial does not try again, and Stats has no error.
					if unreachable := errors.Is(err, streams.ErrUnreachable); call != "Stats" && (call != "Dial" || !unreachable) {
						assert.ErrorIs(t, err, context.DeadlineExceeded)
					}
				})
				producerErr, readerErr, clientErr := s.checkCloses(t)
				var failure *streams.ProducerError
				require.ErrorAs(t, producerErr, &failure)
				assert.Zero(t, failure.Confirmed)
				assert.Error(t, readerErr, "the checkpoint is not saved")
				assert.ErrorAs(t, clientErr, &failure, "the named producer's message is not confirmed")
			})
		})
	}
}

func TestCutAtEveryStageOfTheHandshake(t *testing.T) {
	t.Parallel()
	handshakeTrial(t, 47)
}

// handshakeTrial moves a cut through the handshake and the opening of the links,
// so many bytes at a time. None may be taken for a refusal.
func handshakeTrial(t *testing.T, step int) {
	onBoth(t, func(t *testing.T, via protocol) {
		s, v := newStream(t), newProxiedClient(t, via)
		producer := s.producer(t, v.Client, streams.ProducerConfig{Name: "writer"})
		reader := follow(t, s.reader(t, v.Client, streams.ReaderConfig{From: streams.First()}))
		var n uint64
		for bytes := 0; bytes < 2*handshakeBytes; bytes += step {
			n++
			before := v.proxy.Accepted()
			v.proxy.CutHandshakes(3, bytes)
			v.proxy.Cut()
			m := numbered(n, bodyBytes)
			m.Sequence = n
			require.NoError(t, producer.Publish(limited(t, patience), m), "cut after %d bytes", bytes)
			reader.awaitNumber(t, n)
			require.Greater(t, v.proxy.Accepted(), before)
		}
		assert.Equal(t, exactly(n), s.stored(t))
		assert.Equal(t, exactly(n), reader.tally())
	})
}

func TestHeartbeatNoticesSilenceWhileAWriteIsBlocked(t *testing.T) {
	t.Parallel()
	const messages = 32 // far more bytes than the sockets hold
	onBoth(t, func(t *testing.T, via protocol) {
		s, v := newStream(t), newProxiedClient(t, via, streams.WithHeartbeat(2*time.Second))
		producer := s.producer(t, v.Client, streams.ProducerConfig{Deduplicate: true, BufferBytes: 2 * messages * largeBytes})
		reader := follow(t, s.reader(t, v.Client, streams.ReaderConfig{From: streams.First()}))
		ctx := limited(t, patience)
		require.NoError(t, producer.Publish(ctx, numbered(1, bodyBytes)))
		reader.awaitNumber(t, 1)

		v.proxy.BlackHole()
		for n := uint64(2); n <= messages; n++ {
			require.NoError(t, producer.Send(ctx, numbered(n, largeBytes)))
		}
		var waiting *streams.ProducerError
		require.ErrorAs(t, producer.Flush(limited(t, callLimit)), &waiting)
		require.Positive(t, waiting.Unsent, "the write is blocked")
		require.False(t, waiting.Stopped)
		v.proxy.Resume() // The old connections stay silent, and open.

		require.NoError(t, producer.Flush(ctx))
		reader.awaitNumber(t, messages)
		assert.Equal(t, exactly(messages), s.stored(t))
		assert.Equal(t, exactly(messages), reader.tally())
		assert.Positive(t, producer.Stats().Reconnects)
		assert.Positive(t, reader.Stats(ctx).Reconnects)
	})
}
