package integration_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/released"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

func exclusive() streams.ProducerConfig { return streams.ProducerConfig{Name: worker, Exclusive: true} }

func TestAnIdleProducerDoesNotLowerTheSequenceRecord(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, config := newStream(t, streams.StreamConfig{}), streams.ProducerConfig{Name: worker}
		idle := newProducer(t, connect(t, native), stream, config)
		require.NoError(t, idle.Publish(bounded(t), sequenced(1, 100)...))
		var log logBuffer
		publishWith(t, connect(t, p, log.option()), stream, config, sequenced(1, 500)...)
		assert.Equal(t, p == native, strings.Contains(log.String(), "name is in use"))
		require.NoError(t, idle.Close())

		third := connect(t, amqp)
		publishWith(t, third, stream, config, sequenced(1, 600)...)
		assert.Equal(t, numbers(1, 600), bodies(read(t, third, stream, everything())))
	})
}

func TestExclusiveProducersOnDifferentTransportsDoNotBothGoOn(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := newStream(t, streams.StreamConfig{})
		first := newProducer(t, connect(t, p), stream, exclusive())
		require.NoError(t, first.Publish(bounded(t), sequenced(1, 10)...))
		second := newProducer(t, connect(t, p.other()), stream, exclusive())
		assert.EqualValues(t, 10, second.LastSequence())

		var err error
		for next, ctx := 11, bounded(t); err == nil; next++ {
			err = first.Publish(ctx, sequenced(next, next)...)
			time.Sleep(10 * time.Millisecond)
		}
		assert.ErrorIs(t, err, streams.ErrNameTaken)
		assert.ErrorIs(t, first.Close(), streams.ErrNameTaken)
		assert.NoError(t, second.Close())
	})
}

func TestAHolderThatLostItsNameGetsNoConfirms(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b, stream := shared.get(t), newStream(t, streams.StreamConfig{})
		proxy := faultproxy.New(t, p.address(b))
		holder := newProducer(t, dial(t, proxy.URL(p.url(b))), stream, exclusive())
		require.NoError(t, holder.Publish(bounded(t), sequenced(1, 100)...))
		proxy.Refuse()
		proxy.Cut()

		client := connect(t, p)
		publishWith(t, client, stream, exclusive(), sequenced(1, 500)...)
		stale := sequenced(101, 600)
		for i := range stale {
			stale[i].Body = []byte("stale")
			require.NoError(t, holder.Send(bounded(t), stale[i]))
		}
		proxy.Resume()
		assert.ErrorIs(t, holder.Flush(bounded(t)), streams.ErrNameTaken)
		assert.EqualValues(t, 100, holder.Stats().Confirmed)
		assert.ErrorIs(t, holder.Close(), streams.ErrNameTaken)

		assert.EqualValues(t, 500, newProducer(t, connect(t, amqp), stream, exclusive()).LastSequence())
		assert.Equal(t, numbers(1, 500), bodies(read(t, client, stream, everything())))
	})
}

func TestTheReleaseReadsWhatAFencedWriterLeaves(t *testing.T) {
	runnel := released.Command(t)
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client := newStream(t, streams.StreamConfig{}), connect(t, p)
		run := func(stdin string, args ...string) string {
			return released.Run(t, stdin, runnel, append(args, "--url", p.url(shared.get(t)))...)
		}
		publishWith(t, client, stream, exclusive(), sequenced(1, 5)...)

		config := unhandled()
		config.CommitInterval = time.Hour
		stale := newReader(t, connect(t, p.other()), stream, config)
		for m, err := range stale.Messages(bounded(t)) {
			require.NoError(t, err)
			if m.Sequence == 2 {
				break
			}
		}
		assert.Equal(t, "1\n2\n3\n4\n5\n", run("", "read", stream, "--name", worker))
		assert.ErrorIs(t, stale.Close(), streams.ErrFenced)

		run(strings.Join(numbers(1, 7), "\n"), "publish", stream, "--name", worker, "--resume")
		assert.Equal(t, "6\n7\n", run("", "read", stream, "--name", worker))
		assert.EqualValues(t, 7, newProducer(t, client, stream, exclusive()).LastSequence())
	})
}

func TestDeletingASideStreamDoesNotStopItsWriters(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client := newStream(t, streams.StreamConfig{}), connect(t, p)
		producer := newProducer(t, client, stream, exclusive())
		require.NoError(t, producer.Publish(bounded(t), sequenced(1, 3)...))
		config := unhandled()
		config.CommitEvery = 1
		reader := newReader(t, client, stream, config)
		for _, kind := range []string{"checkpoint", "sequence"} {
			require.NoError(t, client.Delete(bounded(t), sidename.For(kind, stream, worker)))
		}
		require.NoError(t, reader.Run(bounded(t), func(context.Context, *streams.Message) error { return nil }))
		require.NoError(t, reader.Close())
		require.NoError(t, producer.Close())
		assert.Empty(t, read(t, client, stream, unhandled()))
	})
}
