package unfriendly_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// longestName is the longest in ASCII of which the broker can make a directory.
func (v vhost) longestName() string { return strings.Repeat("n", 255-21-len(v.name)) }

func TestTheLongestNamesWorkInEveryCall(t *testing.T) {
	for kind, longest := range map[string]func(vhost) string{
		"ASCII":    vhost.longestName,
		"Cyrillic": func(vhost) string { return strings.Repeat("ж", 127) + "n" },
	} {
		t.Run(kind, func(t *testing.T) {
			onBoth(t, func(t *testing.T, v vhost) {
				client, ctx, name := v.dial(), bounded(t), longest(v)
				_, err := client.NewReader(ctx, name, everything(""))
				require.ErrorIs(t, err, streams.ErrStreamNotFound)
				v.runJobs(name, streams.StreamConfig{}, nil)
				require.ErrorIs(t, client.Declare(ctx, name, streams.StreamConfig{MaxBytes: 1 << 30}), streams.ErrConflict)

				reader, err := client.NewReader(ctx, name, streams.ReaderConfig{From: streams.First(), Until: streams.Offset(1)})
				require.NoError(t, err)
				require.NoError(t, reader.Run(ctx, func(context.Context, *streams.Message) error { return streams.Park(nil) }))
				parked, err := tryRead(ctx, client, streamname.WithSuffix(client.Transport(), name, ".parked"), everything(""))
				require.NoError(t, err)
				assert.Equal(t, numbers(1, 2), bodies(parked))

				require.NoError(t, client.Delete(ctx, name))
				require.ErrorIs(t, client.Delete(ctx, name), streams.ErrStreamNotFound)
				_, err = client.Transport().Subscribe(ctx, transport.SubscriptionConfig{Stream: name})
				require.ErrorIs(t, err, streams.ErrStreamNotFound, "or a reader would reconnect for ever")

				super := string([]rune(name)[2:])
				err = errors.Join(client.Declare(ctx, super, streams.StreamConfig{Partitions: 2}), client.Delete(ctx, super))
				if kind == "Cyrillic" && v.protocol == amqp && !endpoint.Before(broker.Version(), 4, 2, 6) {
					require.ErrorContains(t, err, "give the binding keys")
				} else {
					require.NoError(t, err)
				}

				v.setLimit("max-queues", 0)
				require.ErrorIs(t, client.Declare(ctx, name, streams.StreamConfig{}), streams.ErrQueueLimit)
			})
		})
	}
}

func TestANameThatTheBrokerCannotStoreIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		ctx, name := bounded(t), v.longestName()
		client := v.dial(streams.WithBindingKeys("geo", "eu", name))
		for stream, config := range map[string]streams.StreamConfig{name + "n": {}, name[2:]: {Partitions: 11}, "geo": {}} {
			err := client.Declare(ctx, stream, config)
			assert.ErrorIs(t, err, streams.ErrInvalidConfig)
			assert.ErrorContains(t, err, "names a directory after both")
		}
		v.fails(codeUsage, v.command("", "declare", name+"n"), "can store one of up to 226")
	})
}

// The backends do not check, so one stands in for another client.
func TestAStreamThatCannotStartIsRefusedAndCanBeDeleted(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client, ctx, name := v.dial(), bounded(t), v.longestName()+"n"
		require.NoError(t, client.Transport().Declare(ctx, transport.Declaration{Name: name}))
		_, err := client.NewProducer(ctx, name, streams.ProducerConfig{})
		assert.ErrorIs(t, err, streams.ErrInvalidConfig)
		_, err = client.NewReader(ctx, name, everything(""))
		assert.ErrorIs(t, err, streams.ErrInvalidConfig)
		assert.NoError(t, client.Delete(ctx, name))
	})
}

func TestAStreamWithMoreRunesThanCharactersStillWorks(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client, ctx, name := v.dial(), bounded(t), v.longestName()+"\u0301\u0302"
		require.NoError(t, v.over(native).dial().Transport().Declare(ctx, transport.Declaration{Name: name}))
		require.NoError(t, client.Declare(ctx, name, streams.StreamConfig{}))
		require.NoError(t, tryPublish(ctx, client, name, streams.ProducerConfig{}, numbered(1, 1)...))
	})
}

func TestAVirtualHostThatLeavesNoRoomForSideStreams(t *testing.T) {
	t.Parallel()
	for _, p := range []protocol{native, amqp} {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			newVhostNamed(t, p, (string(p) + strings.Repeat("v", 220))[:220]).runJobs("s", streams.StreamConfig{}, map[string]error{
				"named publish": streams.ErrInvalidConfig, "named read": streams.ErrInvalidConfig, "group": streams.ErrInvalidConfig,
			})
		})
	}
}
