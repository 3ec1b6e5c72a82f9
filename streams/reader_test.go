package streams

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

func TestABreakEndsTheLoopEvenIfThePartitionIsRevoked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := quietClient(t, memory.New())
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.NoError(t, client.Declare(ctx, "super", StreamConfig{Partitions: 2}))
		producer, err := client.NewProducer(ctx, "super-1", ProducerConfig{})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(ctx, Message{}))
		member := func() *Reader {
			r, err := client.NewReader(ctx, "super", ReaderConfig{Name: "g", SingleActive: true, From: First()})
			require.NoError(t, err)
			return r
		}

		second, handled := member(), make(chan struct{})
		for _, err := range member().Messages(ctx) {
			require.NoError(t, err)
			go func() {
				_ = second.Run(ctx, func(context.Context, *Message) error { close(handled); return nil })
			}()
			synctest.Wait()
			break
		}
		<-handled
		assert.NoError(t, ctx.Err())
	})
}

// emptied is a stream of which retention has left only tracking entries.
type emptied struct{ transport.Transport }

func (emptied) End(context.Context, string) (transport.End, error) {
	return transport.End{Exact: true}, nil
}

func (emptied) Resolve(context.Context, string, transport.Position) (uint64, bool, error) {
	return 5, false, nil
}

func TestAStreamWithoutMessagesLeftIsStillTheSameStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := quietClient(t, emptied{memory.New()})
		for next, want := range map[uint64]error{5: nil, 6: ErrRecreated} {
			store := new(offsets.Memory)
			require.NoError(t, store.Save(t.Context(), offsets.Key{Stream: "s", Reader: "r"}, offsets.Checkpoint{Next: next, Fingerprint: 1}))
			_, err := client.NewReader(t.Context(), "s", ReaderConfig{Name: "r", Store: store})
			assert.ErrorIs(t, err, want)
		}
		reader, err := client.NewReader(t.Context(), "s", ReaderConfig{})
		require.NoError(t, err)
		assert.EqualValues(t, 5, reader.Stats(t.Context()).Partitions[0].Position)
	})
}
