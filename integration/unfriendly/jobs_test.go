package unfriendly_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// job is one of the main things that a program does, with the stream that declare makes.
type job struct {
	name string
	run  func(t *testing.T, ctx context.Context, client *streams.Client, stream string) error
}

// noise returns bytes that do not compress.
func noise(n int) []byte {
	body := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	return body
}

// mainJobs are to be run in order. A reading job checks all that the others stored.
func mainJobs(config streams.StreamConfig) []job {
	var stored []string
	publishing := func(config streams.ProducerConfig, messages ...streams.Message) func(*testing.T, context.Context, *streams.Client, string) error {
		return func(_ *testing.T, ctx context.Context, client *streams.Client, stream string) error {
			config.Route = streams.RouteByHash
			err := tryPublish(ctx, client, stream, config, messages...)
			if err == nil {
				stored = append(stored, bodies(messages)...)
			}
			return err
		}
	}
	reading := func(config streams.ReaderConfig) func(*testing.T, context.Context, *streams.Client, string) error {
		return func(t *testing.T, ctx context.Context, client *streams.Client, stream string) error {
			messages, err := tryRead(ctx, client, stream, config)
			if err == nil {
				assert.ElementsMatch(t, stored, bodies(messages))
			}
			return err
		}
	}
	inGroup := everything("group")
	inGroup.SingleActive = true
	return []job{
		{"declare", func(_ *testing.T, ctx context.Context, client *streams.Client, stream string) error {
			return client.Declare(ctx, stream, config)
		}},
		{"publish", publishing(streams.ProducerConfig{}, numbered(1, 20)...)},
		{"named publish", publishing(streams.ProducerConfig{Name: "p"}, sequenced(21, 40)...)},
		{"bundle", publishing(streams.ProducerConfig{Bundle: true}, numbered(41, 60)...)},
		{"split", publishing(streams.ProducerConfig{Split: true}, streams.Message{Body: bytes.Repeat([]byte("large"), frameMax)})},
		{"read", reading(everything(""))},
		{"named read", reading(everything("r"))},
		{"group", reading(inGroup)},
		{"lag", func(_ *testing.T, ctx context.Context, client *streams.Client, stream string) error {
			_, err := client.Checkpoints(ctx, streams.ReaderRef{Stream: stream, Name: "r"})
			return err
		}},
	}
}

// runJobs requires that each job works, or fails with the error given for it.
func (v vhost) runJobs(stream string, config streams.StreamConfig, failures map[string]error) {
	v.t.Helper()
	client := v.dial()
	for _, j := range mainJobs(config) {
		require.ErrorIs(v.t, j.run(v.t, bounded(v.t), client, stream), failures[j.name], j.name)
	}
}

func TestTheMainJobsWork(t *testing.T) {
	onBoth(t, func(_ *testing.T, v vhost) {
		v.runJobs("s", streams.StreamConfig{}, nil)
		v.runJobs("super", streams.StreamConfig{Partitions: 2}, nil)
	})
}

func TestWithRoomForOneQueueOnlyTheJobsThatKeepStateFail(t *testing.T) {
	onBoth(t, func(_ *testing.T, v vhost) {
		v.setLimit("max-queues", 1)
		v.runJobs("s", streams.StreamConfig{}, map[string]error{
			"named publish": streams.ErrQueueLimit, "named read": streams.ErrQueueLimit, "group": streams.ErrQueueLimit,
		})
	})
}

// succeeds runs a command that must work, and returns its output.
func (v vhost) succeeds(stdin string, args ...string) string {
	v.t.Helper()
	result := v.command(stdin, args...)
	require.Zero(v.t, result.code, "%s: %s", args, result.stderr)
	return result.stdout
}

// fails requires an exit code, and texts in either output.
func (v vhost) fails(code int, result outcome, texts ...string) {
	v.t.Helper()
	assert.Equal(v.t, code, result.code, result.stderr)
	for _, text := range texts {
		assert.Contains(v.t, result.stdout+result.stderr, text)
	}
}

// The documented exit codes.
const (
	codeUsage       = 2
	codeUnreachable = 3
	codeRefused     = 4
	codeBadInput    = 7
)

func TestTheCommandsWork(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		lines := strings.Join(numbers(1, 10_000), "\n") + "\n"
		assert.Contains(t, v.command("", "declare", "s", "--max-age", "10s").stderr, "nothing expires until a whole segment is written")
		v.succeeds(lines, "publish", "s", "--name", "p", "--bundle")
		assert.Equal(t, lines, v.succeeds("", "read", "s", "--from", "first", "--name", "r"))
		v.succeeds("", "lag", "s", "r")

		v.fails(codeBadInput, v.command(strings.Repeat("x", 2*frameMax), "publish", "s"), v.bodyLimit())
		report := v.succeeds("", "doctor")
		for _, text := range []string{"warning", v.bodyLimit(), "frame_max", "raise the setting"} {
			assert.Contains(t, report, text)
		}
	})
}
