package integration_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// grant is one permission on the names that match a pattern, in which NAME
// stands for the test's stream.
type grant struct{ permission, pattern string }

func (g grant) String() string { return g.permission + " " + g.pattern }

var (
	configureStream, readStream, writeStream = grantsOn(`NAME`)
	configureParts, readParts, writeParts    = grantsOn(`NAME-\d+`)
	configureSide, readSide, writeSide       = grantsOn(`runnel\..*`)
	configureParked, readParked, writeParked = grantsOn(`NAME\.parked`)
	_, readSink, writeSink                   = grantsOn(`NAME\.sink`)
	configureDLQ, _, writeDLQ                = grantsOn(`NAME\.dlq`)
	_, _, writeDefault                       = grantsOn(`amq\.default`)
)

func grantsOn(pattern string) (configure, read, write grant) {
	return grant{"configure", pattern}, grant{"read", pattern}, grant{"write", pattern}
}

func manage(t *testing.T, path string, settings map[string]string) {
	body, err := json.Marshal(settings)
	require.NoError(t, err)
	request, err := http.NewRequestWithContext(bounded(t), http.MethodPut, private.get(t).ManagementURL()+"/api/"+path, bytes.NewReader(body))
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusCreated, response.StatusCode)
}

// connectWith logs in to the private broker as a new user who has only grants.
func connectWith(t *testing.T, p protocol, stream string, grants ...grant) *streams.Client {
	user, password := uniqueName(), secret+" %/@:,#?"
	patterns := map[string]string{"configure": "^$", "read": "^$", "write": "^$"}
	for _, g := range grants {
		patterns[g.permission] += "|^" + strings.ReplaceAll(g.pattern, "NAME", stream) + "$"
	}
	manage(t, "users/"+user, map[string]string{"password": password, "tags": ""})
	manage(t, "permissions/%2f/"+user, patterns)
	return dial(t, p.scheme()+url.UserPassword(user, password).String()+"@"+p.address(private.get(t)))
}

// feature is a row of the table in docs/security.md.
type feature struct {
	partitions   int
	undeclared   bool
	prepare      func(ctx context.Context, admin *streams.Client, stream string) error
	use          func(ctx context.Context, client *streams.Client, stream string) error
	native, amqp []grant
}

func brokerIsFrom(t *testing.T, first ...int) bool {
	version := make([]int, 3)
	_, err := fmt.Sscanf(private.get(t).Version(), "%d.%d.%d", &version[0], &version[1], &version[2])
	require.NoError(t, err)
	return slices.Compare(version, first) >= 0
}

// guardsLookups reports whether the broker wants a permission on a name before it
// says what has that name.
func guardsLookups(t *testing.T, p protocol) bool {
	from := func(first ...int) bool { return brokerIsFrom(t, first...) }
	return pick(p, from(4, 3, 3) || from(4, 2, 9) && !from(4, 3, 0), from(4, 2, 6))
}

// forLookups is what features need besides, on a broker that guards look-ups.
func forLookups(p protocol) map[string][]grant {
	return pick(p, map[string][]grant{
		"declare": {readStream}, "publish to super stream": {writeStream}, "read super stream": {readStream}, "read parked": {readStream},
	}, map[string][]grant{
		"publish": {readStream}, "publish to super stream": {readStream, readParts}, "read super stream": {readStream}, "read parked": {readStream},
	})
}

func declaring(config streams.StreamConfig) func(context.Context, *streams.Client, string) error {
	return func(ctx context.Context, c *streams.Client, stream string) error {
		return c.Declare(ctx, stream, config)
	}
}

func deleting(ctx context.Context, c *streams.Client, stream string) error {
	return c.Delete(ctx, stream)
}

func publishing(config streams.ProducerConfig) func(context.Context, *streams.Client, string) error {
	return func(ctx context.Context, c *streams.Client, stream string) error {
		if config.Name != "" {
			return tryPublish(ctx, c, stream, config, sequenced(1, 3)...)
		}
		return tryPublish(ctx, c, stream, config, keyed()...)
	}
}

// keyed returns messages that reach both of two partitions.
func keyed() []streams.Message {
	messages := numbered(1, 8)
	for i := range messages {
		messages[i].Key = string(messages[i].Body)
	}
	return messages
}

// reading succeeds if the handler got every message.
func reading(config streams.ReaderConfig, outcome error) func(context.Context, *streams.Client, string) error {
	return func(ctx context.Context, c *streams.Client, stream string) error {
		reader, err := c.NewReader(ctx, stream, config)
		if err != nil {
			return err
		}
		handled := make(chan struct{}, 100)
		err = errors.Join(reader.Run(ctx, func(context.Context, *streams.Message) error {
			handled <- struct{}{}
			return outcome
		}), reader.Close())
		if err == nil && len(handled) != len(keyed()) {
			return fmt.Errorf("%d messages were handled", len(handled))
		}
		return err
	}
}

func readingWith(store func(*streams.Client) (offsets.Store, error)) func(context.Context, *streams.Client, string) error {
	return func(ctx context.Context, c *streams.Client, stream string) (err error) {
		config := unhandled()
		if config.Store, err = store(c); err != nil {
			return err
		}
		return reading(config, nil)(ctx, c, stream)
	}
}

func declaringSink(ctx context.Context, c *streams.Client, stream string) error {
	return c.Declare(ctx, stream+".sink", streams.StreamConfig{})
}

func piping(ctx context.Context, c *streams.Client, stream string) error {
	return pipe.Run(ctx, pipe.Source{Client: c, Stream: stream, Config: unhandled()}, pipe.Sink{Client: c, Stream: stream + ".sink"},
		func(_ context.Context, in *streams.Message) ([]streams.Message, error) {
			return []streams.Message{*in}, nil
		})
}

func features() map[string]feature {
	inGroup, replaying := unhandled(), unhandled()
	inGroup.SingleActive, replaying.Parked = true, true
	sideNative, sideAMQP := []grant{readStream, configureSide, readSide, writeSide}, []grant{readStream, configureSide, readSide, writeDefault}
	superStream := []grant{configureStream, readStream, configureParts, writeParts}
	return map[string]feature{
		"declare": {undeclared: true, use: declaring(weekly()), native: []grant{configureStream}, amqp: []grant{configureStream}},
		"delete":  {use: deleting, native: []grant{configureStream}, amqp: []grant{configureStream, readStream}},
		"publish": {use: publishing(streams.ProducerConfig{}), native: []grant{writeStream}, amqp: []grant{writeDefault}},
		"deduplicate": {
			use: publishing(streams.ProducerConfig{Deduplicate: true}), native: []grant{readStream, writeStream}, amqp: sideAMQP,
		},
		"named producer": {use: publishing(streams.ProducerConfig{Name: worker}), native: append(sideNative, writeStream), amqp: sideAMQP},
		"read":           {use: reading(everything(), nil), native: []grant{readStream}, amqp: []grant{readStream}},
		"named reader":   {use: reading(unhandled(), nil), native: sideNative, amqp: sideAMQP},
		"single active":  {use: reading(inGroup, nil), native: sideNative, amqp: sideAMQP},
		"server-side store": {
			use:    readingWith(func(c *streams.Client) (offsets.Store, error) { return offsets.NewServer(c.Transport()) }),
			native: []grant{readStream},
		},
		"outside store": {
			use:    readingWith(func(*streams.Client) (offsets.Store, error) { return new(offsets.Memory), nil }),
			native: []grant{readStream}, amqp: []grant{readStream},
		},
		"park": {
			use:    reading(everything(), streams.Park(nil)),
			native: []grant{readStream, configureParked, writeParked}, amqp: []grant{readStream, configureParked, writeDefault},
		},
		"reject": {
			use:    reading(everything(), streams.Reject(nil)),
			native: []grant{readStream, configureDLQ, writeDLQ}, amqp: []grant{readStream, configureDLQ, writeDefault},
		},
		"read parked": {
			prepare: reading(unhandled(), streams.Park(nil)), use: reading(replaying, nil),
			native: []grant{readParked, configureSide, readSide, writeSide}, amqp: []grant{readParked, configureSide, readSide, writeDefault},
		},
		"pipe":                 {prepare: declaringSink, use: piping, native: append(sideNative, readSink, writeSink), amqp: append(sideAMQP, readSink)},
		"declare super stream": {undeclared: true, use: declaring(streams.StreamConfig{Partitions: 2}), native: superStream, amqp: superStream},
		"delete super stream": {
			partitions: 2, use: deleting, native: superStream, amqp: []grant{configureStream, configureParts, readParts},
		},
		"publish to super stream": {partitions: 2, use: publishing(streams.ProducerConfig{}), native: []grant{writeParts}, amqp: []grant{writeDefault}},
		"read super stream":       {partitions: 2, use: reading(everything(), nil), native: []grant{readParts}, amqp: []grant{readParts}},
	}
}

func (f feature) try(t *testing.T, p protocol, grants []grant) error {
	stream := uniqueName()
	if !f.undeclared {
		admin := dial(t, private.get(t).NativeURL())
		require.NoError(t, admin.Declare(bounded(t), stream, streams.StreamConfig{Partitions: f.partitions}))
		publish(t, admin, stream, keyed()...)
		if f.prepare != nil {
			require.NoError(t, f.prepare(bounded(t), admin, stream))
		}
		require.NoError(t, admin.Close())
	}
	client := connectWith(t, p, stream, grants...)
	defer client.Close()
	return f.use(bounded(t), client, stream)
}

// Each feature works with its grants, and is refused when any one is missing.
func TestLeastPermissions(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		for name, f := range features() {
			grants := pick(p, f.native, f.amqp)
			if grants == nil {
				continue // the transport lacks the feature
			}
			if guardsLookups(t, p) {
				grants = slices.Concat(grants, forLookups(p)[name])
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				assert.NoError(t, f.try(t, p, grants))
				for i, missing := range grants {
					err := f.try(t, p, slices.Delete(slices.Clone(grants), i, i+1))
					if assert.ErrorIs(t, err, streams.ErrAccessDenied, "without %s", missing) {
						assert.ErrorContains(t, err, missing.permission)
						assert.NotContains(t, err.Error(), secret)
					}
				}
			})
		}
	})
}

func TestExistsNeedsAPermissionOnlyWhereLookupsAreGuarded(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := declareOn(t, private.get(t), uniqueName(), weekly())
		exists, err := connectWith(t, p, stream).Exists(bounded(t), stream)
		if guardsLookups(t, p) {
			require.ErrorIs(t, err, streams.ErrAccessDenied)
			assert.ErrorContains(t, err, "read or write")
			exists, err = connectWith(t, p, stream, readStream).Exists(bounded(t), stream)
		}
		require.NoError(t, err)
		assert.True(t, exists)
	})
}

// Creators of a super stream take turns by that conflict.
func TestAConflictShowsWithConfigureAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := declareOn(t, private.get(t), uniqueName(), weekly())
		backend := connectWith(t, p, stream, configureStream).Transport()
		assert.ErrorIs(t, backend.Declare(bounded(t), transport.Declaration{Name: stream, MaxBytes: 1 << 20}), streams.ErrConflict)
	})
}

// With fewer partitions in sight, a reader would miss messages in silence.
func TestAPartitionThatIsClosedToTheUserIsNotLeftOut(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		err := features()["read super stream"].try(t, p, []grant{readStream, {"read", "NAME-0"}})
		require.ErrorIs(t, err, streams.ErrAccessDenied)
		assert.ErrorContains(t, err, "read")
	})
}

func TestNewReaderNamesTheMissingPermissionAndTheOtherStores(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := declareOn(t, private.get(t), uniqueName(), weekly())
		_, err := connectWith(t, p, stream, readStream).NewReader(bounded(t), stream, unhandled())
		require.ErrorIs(t, err, streams.ErrAccessDenied)
		for _, hint := range []string{"runnel.checkpoint." + stream, "configure", "ReaderConfig.Store", "file", "Redis", "SQL"} {
			assert.ErrorContains(t, err, hint)
		}
		assert.Equal(t, p == native, strings.Contains(err.Error(), "offsets.NewServer"), "only the stream protocol has it: %v", err)
	})
}
