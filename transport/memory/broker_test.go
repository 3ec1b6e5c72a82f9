package memory_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

func connectTwice(t *testing.T) (broker *memory.Broker, one, other *memory.Transport) {
	broker = new(memory.Broker)
	one, other = broker.Connect(), broker.Connect()
	require.NoError(t, one.Declare(t.Context(), transport.Declaration{Name: stream}))
	return broker, one, other
}

func TestLosingOneConnectionSparesTheOthers(t *testing.T) {
	for name, test := range map[string]struct {
		lose           func(*memory.Transport)
		broken, reopen error
	}{
		"close": {func(c *memory.Transport) { c.Close() }, transport.ErrClosed, transport.ErrClosed},
		"cut":   {(*memory.Transport).Cut, transport.ErrUnavailable, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			_, lost, spared := connectTwice(t)
			send(t, openPublisher(t, lost, ""), transport.Message{Body: []byte("kept")})
			config := transport.MemberConfig{Stream: stream, Group: "billing"}
			active, standby := join(t, lost, config), join(t, spared, config)
			isRevoked := requireActive(t, active)
			waiting, unharmed := subscribe(t, lost, transport.Position{}), subscribe(t, spared, first())

			time.AfterFunc(time.Second, func() { test.lose(lost) })
			assert.ErrorIs(t, waiting.Next(t.Context(), new(transport.Delivery)), test.broken, name)
			assert.True(t, isRevoked(), name)
			assert.ErrorIs(t, active.Err(), test.broken, name)
			_, err := lost.OpenPublisher(t.Context(), transport.PublisherConfig{Stream: stream})
			assert.ErrorIs(t, err, test.reopen, name)

			requireActive(t, standby)
			assert.Equal(t, "kept", string(next(t, unharmed)[0].Body), name)
		})
	}
}

func TestCutLosesConfirmsButNotBatches(t *testing.T) {
	broker, one, other := connectTwice(t)
	p := openPublisher(t, one, "")
	send(t, p, transport.Message{})
	broker.Cut()

	confirmed, err := p.Confirmed(t.Context())
	assert.Zero(t, confirmed)
	assert.ErrorIs(t, err, transport.ErrUnavailable)
	assert.ErrorIs(t, p.Send(t.Context(), newBatch(t, p, transport.Message{})), transport.ErrUnavailable)
	end, err := other.End(t.Context(), stream)
	require.NoError(t, err)
	assert.EqualValues(t, 1, end.Next)
}

func TestCutEmptiesGroups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, one, other := connectTwice(t)
		config := transport.MemberConfig{Stream: stream, Group: "billing"}
		active, standby := join(t, one, config), join(t, other, config)
		isRevoked := requireActive(t, active)
		time.AfterFunc(time.Second, broker.Cut)
		_, err := standby.Await(t.Context())
		assert.ErrorIs(t, err, transport.ErrUnavailable)
		assert.True(t, isRevoked())

		requireActive(t, join(t, other, config))
		// Closing the old members late must not end the new group.
		require.NoError(t, active.Close())
		require.NoError(t, standby.Close())
		requireStandby(t, join(t, one, config))
	})
}

func TestClientsRideOutCuts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, conn, _ := connectTwice(t)
		client := streams.New(conn, streams.WithLogger(slog.New(slog.DiscardHandler)))
		defer client.Close()
		producer, err := client.NewProducer(t.Context(), stream, streams.ProducerConfig{Deduplicate: true, Compression: streams.Zstd})
		require.NoError(t, err)
		const count = 20
		reader, err := client.NewReader(t.Context(), stream, streams.ReaderConfig{From: streams.First(), Until: streams.Offset(count - 1)})
		require.NoError(t, err)

		var sent, got []byte
		done := make(chan error)
		go func() {
			done <- reader.Run(t.Context(), func(_ context.Context, m *streams.Message) error {
				got = append(got, m.Body...)
				return nil
			})
		}()
		for i := range byte(count) {
			sent = append(sent, i)
			require.NoError(t, producer.Send(t.Context(), streams.Message{Body: []byte{i}}))
			broker.Cut()
			require.NoError(t, producer.Flush(t.Context()))
		}
		require.NoError(t, <-done)
		assert.Equal(t, sent, got)
		assert.Positive(t, producer.Stats().Reconnects)
	})
}
