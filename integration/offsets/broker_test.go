package offsets_test

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/native"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/offsetstest"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// protocols are two clients of one broker.
type protocols struct{ native, amqp transport.Transport }

func TestOnBroker(t *testing.T) {
	broker := testbroker.New(t, testbroker.Options{})
	for name, test := range map[string]func(protocols, *testing.T){
		"StreamOverNative":         func(p protocols, t *testing.T) { p.runSuite(t, offsets.NewStream(p.native).Fencing(), false) },
		"StreamOverAMQP":           func(p protocols, t *testing.T) { p.runSuite(t, retrying{offsets.NewStream(p.amqp)}, false) },
		"Server":                   protocols.testServer,
		"AcrossProtocols":          protocols.testAcrossProtocols,
		"ImportsAndMirrors":        protocols.testImportsAndMirrors,
		"ProbesKeepTheCheckpoint":  protocols.testProbes,
		"PeekWritesNothing":        protocols.testPeek,
		"DeleteAfterTheStreamGoes": protocols.testDeleteAfterTheStream,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			overNative, err := native.Dial(t.Context(), broker.NativeURL(), transport.Options{})
			require.NoError(t, err)
			t.Cleanup(func() { overNative.Close() })
			overAMQP, err := amqp.Dial(t.Context(), broker.AMQPURL(), transport.Options{QuietPeriod: testbroker.QuietPeriod})
			require.NoError(t, err)
			t.Cleanup(func() { overAMQP.Close() })
			test(protocols{overNative, overAMQP}, t)
		})
	}
}

// retrying tries again as a reader would. The broker sometimes drops an AMQP
// connection that reads a stream just as a segment is opened.
type retrying struct{ *offsets.Stream }

func (s retrying) Load(ctx context.Context, key offsets.Key) (checkpoint offsets.Checkpoint, err error) {
	for range 3 {
		checkpoint, err = s.Stream.Load(ctx, key)
		if !errors.Is(err, transport.ErrUnavailable) {
			break
		}
	}
	return checkpoint, err
}

func (s retrying) Swap(ctx context.Context, move offsets.Move) (err error) {
	for range 3 {
		err = s.Fencing().Swap(ctx, move)
		if !errors.Is(err, transport.ErrUnavailable) {
			break
		}
	}
	return err
}

func checkpointStream(key offsets.Key) string {
	return sidename.For("checkpoint", key.Stream, key.Reader)
}

func (p protocols) newKey(t *testing.T, reader string) offsets.Key {
	key := offsets.Key{Stream: "offsets." + rand.Text(), Reader: reader}
	require.NoError(t, p.native.Declare(t.Context(), transport.Declaration{Name: key.Stream}))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		for _, stream := range []string{key.Stream, checkpointStream(key)} {
			if err := p.native.Delete(ctx, stream); !errors.Is(err, transport.ErrStreamNotFound) {
				assert.NoError(t, err)
			}
		}
	})
	return key
}

func (p protocols) runSuite(t *testing.T, store offsets.Store, offsetOnly bool) {
	offsetstest.Run(t, func(*testing.T) offsetstest.Fixture {
		return offsetstest.Fixture{Store: store, NewKey: p.newKey, OffsetOnly: offsetOnly, Whole: !offsetOnly}
	})
}

func (p protocols) testServer(t *testing.T) {
	_, err := offsets.NewServer(p.amqp)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	server, err := offsets.NewServer(p.native)
	require.NoError(t, err)
	p.runSuite(t, server, true)
}

func requireLoads(t *testing.T, store offsets.Store, key offsets.Key, want offsets.Checkpoint) {
	t.Helper()
	got, err := store.Load(t.Context(), key)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func (p protocols) testAcrossProtocols(t *testing.T) {
	key := p.newKey(t, "reader")
	saver, loader := offsets.NewStream(p.native), offsets.NewStream(p.amqp)
	for next := range uint64(6) {
		checkpoint := offsets.Checkpoint{Next: next, Fingerprint: ^next, Passed: next + 1}
		require.NoError(t, saver.Save(t.Context(), key, checkpoint))
		require.NoError(t, saver.Release(t.Context(), key))
		requireLoads(t, loader, key, checkpoint)
		saver, loader = loader, saver
	}
	// The broker's tracking still has a copy, which must not come back.
	require.NoError(t, offsets.NewStream(p.amqp).Delete(t.Context(), key))
	_, err := offsets.NewStream(p.native).Load(t.Context(), key)
	require.ErrorIs(t, err, offsets.ErrNoCheckpoint)
}

func (p protocols) testImportsAndMirrors(t *testing.T) {
	key, store := p.newKey(t, "reader"), offsets.NewStream(p.native)
	server, err := offsets.NewServer(p.native)
	require.NoError(t, err)
	require.NoError(t, server.Save(t.Context(), key, offsets.Checkpoint{Next: 7}))
	requireLoads(t, store, key, offsets.Checkpoint{Next: 7})
	requireLoads(t, offsets.NewStream(p.amqp), key, offsets.Checkpoint{Next: 7})

	require.NoError(t, store.Save(t.Context(), key, offsets.Checkpoint{Next: 9, Fingerprint: 5}))
	require.NoError(t, store.Release(t.Context(), key))
	requireLoads(t, server, key, offsets.Checkpoint{Next: 9})
}

// outlastsProbes saves a checkpoint, and loads it from several stores at once: at
// least so many times, and until retention has removed the record that was saved.
// Over AMQP each store is a new writer, so the broker's list of those fills up too.
func outlastsProbes(t *testing.T, backend transport.Transport, key offsets.Key, loads int) offsets.Checkpoint {
	const loaders, round = 4, 3
	saved := offsets.Checkpoint{Next: 42, Fingerprint: 43}
	require.NoError(t, offsets.NewStream(backend).Save(t.Context(), key, saved))
	for done, removed := 0, false; done < loads || !removed; done += loaders * round {
		require.Less(t, done, 5*loads, "retention never acted")
		var all sync.WaitGroup
		for range loaders {
			all.Go(func() {
				store := offsets.NewStream(backend)
				for range round {
					got, err := store.Load(t.Context(), key)
					if !errors.Is(err, transport.ErrUnavailable) && assert.NoError(t, err) {
						assert.Equal(t, saved, got)
					}
				}
				assert.NoError(t, store.Release(t.Context(), key))
			})
		}
		all.Wait()
		require.False(t, t.Failed())
		first, _, err := backend.Resolve(t.Context(), checkpointStream(key), transport.Position{Kind: transport.AtFirst})
		if !errors.Is(err, transport.ErrUnreadable) { // or it met a segment being removed
			require.NoError(t, err)
		}
		removed = first > 0
	}
	requireLoads(t, retrying{offsets.NewStream(backend)}, key, saved)
	return saved
}

func (p protocols) testProbes(t *testing.T) {
	key := p.newKey(t, "reader")
	requireLoads(t, offsets.NewStream(p.native), key, outlastsProbes(t, p.amqp, key, 800))
}

// inexactEnd cannot vouch for the end of a stream, so that every load probes.
type inexactEnd struct{ transport.Transport }

func (b inexactEnd) End(ctx context.Context, stream string) (transport.End, error) {
	end, err := b.Transport.End(ctx, stream)
	end.Exact = false
	return end, err
}

func TestThousandsOfProbesKeepTheCheckpoint(t *testing.T) {
	backend := memory.New()
	defer backend.Close()
	key := offsets.Key{Stream: "events", Reader: "reader"}
	// Tighter than the store's own limits, which a real broker's list of writers needs.
	require.NoError(t, backend.Declare(t.Context(), transport.Declaration{Name: checkpointStream(key), MaxBytes: 8000, SegmentBytes: 2000}))
	outlastsProbes(t, inexactEnd{backend}, key, 3000)
}

func (p protocols) testPeek(t *testing.T) {
	key, saved := p.newKey(t, "reader"), offsets.Checkpoint{Next: 3}
	stores := []*offsets.Stream{offsets.NewStream(p.native), offsets.NewStream(p.amqp)}
	for _, store := range stores {
		_, err := store.Peek(t.Context(), key)
		require.ErrorIs(t, err, offsets.ErrNoCheckpoint)
	}
	_, err := p.native.Partitions(t.Context(), checkpointStream(key))
	require.ErrorIs(t, err, transport.ErrStreamNotFound)

	require.NoError(t, stores[0].Save(t.Context(), key, saved))
	for _, store := range stores {
		require.Eventually(t, func() bool {
			got, err := store.Peek(t.Context(), key)
			return err == nil && got == saved
		}, time.Minute, 10*time.Millisecond)
	}
	end, err := p.native.End(t.Context(), checkpointStream(key))
	require.NoError(t, err)
	require.EqualValues(t, 1, end.Next, "only the save may be there")
}

func (p protocols) testDeleteAfterTheStream(t *testing.T) {
	for _, backend := range []transport.Transport{p.native, p.amqp} {
		key, store := p.newKey(t, "reader"), offsets.NewStream(backend)
		require.NoError(t, store.Save(t.Context(), key, offsets.Checkpoint{Next: 1}))
		require.NoError(t, backend.Delete(t.Context(), key.Stream))
		require.NoError(t, store.Delete(t.Context(), key))
		_, err := backend.Partitions(t.Context(), checkpointStream(key))
		require.ErrorIs(t, err, transport.ErrStreamNotFound, backend.Name())
	}
}
