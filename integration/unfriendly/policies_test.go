package unfriendly_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// rawChannel is another client's channel in the virtual host.
func (v vhost) rawChannel() *amqp091.Channel {
	conn, err := amqp091.Dial(v.over(amqp).url())
	require.NoError(v.t, err)
	v.t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	require.NoError(v.t, err)
	return ch
}

// awaitConsumers waits for so many holders and waiters of the AMQP locks.
func (v vhost) awaitConsumers(count int) {
	eventually(v.t, "the consumers of the lock", func() bool {
		var consumers []struct{ Queue struct{ Name string } }
		v.manage(http.MethodGet, "consumers/"+v.path(), nil, &consumers)
		return strings.Count(fmt.Sprint(consumers), "-lock.") == count
	})
}

var exclusive = streams.ProducerConfig{Name: "p", Exclusive: true}

// standBy returns a function that waits until a second producer has the name.
func (v vhost) standBy(client *streams.Client) func() *streams.Producer {
	var producer *streams.Producer
	opened := make(chan error, 1)
	go func() {
		var err error
		producer, err = client.NewProducer(bounded(v.t), "s", exclusive)
		opened <- err
	}()
	if v.protocol == amqp {
		v.awaitConsumers(2)
	}
	assert.Empty(v.t, opened, "the name is held")
	return func() *streams.Producer {
		require.NoError(v.t, <-opened)
		return producer
	}
}

// Between them the definitions have each key that can remove a token from a quorum queue.
func TestANameIsPassedOnUnderAnyPolicy(t *testing.T) {
	t.Parallel()
	for name, definition := range map[string]map[string]any{
		"ttl":    {"message-ttl": 0, "expires": 60_000},
		"limits": {"max-length": 0, "max-length-bytes": 0, "delivery-limit": 0},
		"reject": {"max-length": 0, "overflow": "reject-publish", "message-ttl": 100},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, v vhost) {
				v.setPolicy("blanket", ".*", definition)
				proxy := faultproxy.New(t, must(url.Parse(v.url())).Host)
				doomed, err := streams.Dial(bounded(t), proxy.URL(v.url()), new(logBuffer).option(), streams.WithCloseTimeout(time.Millisecond))
				require.NoError(t, err)
				defer doomed.Close()
				client, ctx := v.dial(streams.WithHeartbeat(3*time.Second)), bounded(t)
				require.NoError(t, client.Declare(ctx, "s", streams.StreamConfig{}))

				first, err := doomed.NewProducer(ctx, "s", exclusive)
				require.NoError(t, err)
				require.NoError(t, first.Publish(ctx, sequenced(1, 3)...))
				takeOver := v.standBy(client)
				proxy.Refuse()
				proxy.Cut()
				second := takeOver()
				require.EqualValues(t, 3, second.LastSequence(), "after a crash")

				require.NoError(t, second.Publish(ctx, sequenced(4, 6)...))
				takeOver = v.standBy(v.dial(streams.WithHeartbeat(3 * time.Second)))
				require.NoError(t, second.Close())
				assert.EqualValues(t, 6, takeOver().LastSequence(), "after a close")
			})
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAGroupHandsOverUnderAPolicyAndLeavesNoDeadLetters(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		raw := v.rawChannel()
		_, err := raw.QueueDeclare("dead", true, false, false, false, nil)
		require.NoError(t, err)
		v.setPolicy("blanket", "^(?!dead)", map[string]any{"delivery-limit": 0, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"})
		client, ctx := v.dial(), bounded(t)
		require.NoError(t, client.Declare(ctx, "s", streams.StreamConfig{}))

		got := make(chan string, 10)
		join := func() *streams.Reader {
			reader, err := client.NewReader(ctx, "s", streams.ReaderConfig{Name: "g", From: streams.First(), SingleActive: true})
			require.NoError(t, err)
			go func() {
				_ = reader.Run(ctx, func(_ context.Context, m *streams.Message) error { got <- string(m.Body); return nil })
			}()
			return reader
		}
		pass := func(n int) {
			require.NoError(t, tryPublish(ctx, client, "s", streams.ProducerConfig{}, numbered(n, n)...))
			eventually(t, "the message", func() bool { return len(got) == n })
		}
		// A hand-over that is slow lets the token go back, so one round without is enough.
		for n, clean := 0, false; !clean; n += 2 {
			require.Less(t, n, cap(got), "every round left a dead letter")
			first := join()
			pass(n + 1)
			second := join()
			if v.protocol == amqp {
				v.awaitConsumers(2)
			}
			require.NoError(t, first.Close())
			pass(n + 2)
			require.NoError(t, second.Close())
			if v.protocol == amqp {
				v.awaitConsumers(0)
			}
			dead, err := raw.QueuePurge("dead", false)
			require.NoError(t, err)
			clean = dead == 0
		}
	})
}

// Such a waiter adds one token when it comes, and then relies on the holder's.
func TestAVersion1WaiterGetsTheLock(t *testing.T) {
	t.Parallel()
	v := newVhost(t, amqp)
	client, lock := v.dial(), sidename.For("producer-lock", "s", "p")
	require.NoError(t, client.Declare(bounded(t), "s", streams.StreamConfig{}))
	holder, err := client.NewProducer(bounded(t), "s", exclusive)
	require.NoError(t, err)

	waiter := v.rawChannel()
	require.NoError(t, waiter.Qos(1, 0, false))
	require.NoError(t, waiter.Confirm(false))
	tokens, err := waiter.Consume(lock, "lock", false, false, false, false, nil)
	require.NoError(t, err)
	require.True(t, must(waiter.PublishWithDeferredConfirm("", lock, false, false, amqp091.Publishing{})).Wait())
	require.NoError(t, holder.Publish(bounded(t), sequenced(1, 1)...))
	assert.Empty(t, tokens)

	require.NoError(t, holder.Close())
	eventually(t, "the token", func() bool {
		select {
		case _, open := <-tokens:
			return open
		default:
			return false
		}
	})
}

// erase has a policy remove every record of a side stream. Once AMQP has written to one,
// the broker begins each segment with an entry of its own, and keeps only that.
func (v vhost) erase(stream string) {
	v.setPolicy("blanket", `^runnel\.`, map[string]any{"max-length-bytes": 1})
	client := v.over(native).dial()
	filler := v.rawChannel()
	require.NoError(v.t, filler.Confirm(false))
	eventually(v.t, "the records to go", func() bool {
		end, err := client.Transport().End(bounded(v.t), stream)
		if err != nil || end.Last == nil {
			return err == nil
		}
		// The last record, stored again with spaces after it, changes nothing and fills the segment.
		padded := fmt.Appendf(nil, "%-20000s", end.Last.Body)
		if stored, err := filler.PublishWithDeferredConfirm("", stream, false, false, amqp091.Publishing{Body: padded}); err == nil {
			stored.Wait()
		}
		// Any request makes the stream's writer close a full segment, as a replica's would.
		tracker, _ := transport.Find[transport.SequenceTracker](client.Transport())
		_, _ = tracker.LastSequence(bounded(v.t), stream, "nobody")
		time.Sleep(200 * time.Millisecond)
		return false
	})
	v.manage(http.MethodDelete, "policies/"+v.path()+"/blanket", nil, nil)
}

func TestAnErasedCheckpointIsAnError(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client, ctx := v.dial(), bounded(t)
		require.NoError(t, client.Declare(ctx, "s", streams.StreamConfig{}))
		require.NoError(t, tryPublish(ctx, client, "s", streams.ProducerConfig{}, numbered(1, 3)...))
		_, err := tryRead(ctx, client, "s", everything("r"))
		require.NoError(t, err)
		v.erase(sidename.For("checkpoint", "s", "r"))

		_, err = tryRead(ctx, client, "s", everything("r"))
		require.ErrorIs(t, err, streams.ErrErased)
		again := v.command("", "read", "s", "--name", "r")
		assert.Equal(t, 6, again.code)
		assert.Contains(t, again.stderr, "a retention policy has removed")
		_, err = client.Checkpoints(ctx, streams.ReaderRef{Stream: "s", Name: "r"})
		require.ErrorIs(t, err, streams.ErrErased)

		require.NoError(t, client.SetCheckpoint(ctx, streams.ReaderRef{Stream: "s", Name: "r"}, streams.Offset(2)))
		messages, err := tryRead(ctx, client, "s", everything("r"))
		require.NoError(t, err)
		assert.Equal(t, numbers(3, 3), bodies(messages))
	})
}

func TestAProducerOutlivesItsErasedRecord(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client, ctx := v.dial(), bounded(t)
		require.NoError(t, client.Declare(ctx, "s", streams.StreamConfig{}))
		// Over AMQP, so that the broker does not remember the sequence.
		require.NoError(t, tryPublish(ctx, v.over(amqp).dial(), "s", exclusive, sequenced(1, 3)...))
		require.NoError(t, tryPublish(ctx, client, "s", streams.ProducerConfig{}, numbered(1, 3)...))
		v.erase(sidename.For("sequence", "s", "p"))

		producer, err := client.NewProducer(ctx, "s", exclusive)
		require.NoError(t, err)
		assert.EqualValues(t, 3, producer.LastSequence())
	})
}

func TestDoctorNamesHarmfulPolicies(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		api := must(url.Parse(broker.ManagementURL()))
		api.User = url.UserPassword(v.name, "secret")
		doctor := func() string {
			result := v.command("", "doctor", "--management-url", api.String())
			require.Zero(t, result.code, result)
			assert.NotContains(t, result.stdout+result.stderr, "secret")
			return strings.Join(strings.Fields(result.stdout), " ")
		}
		assert.Contains(t, doctor(), "ok policies")

		require.NoError(t, v.dial().Declare(bounded(t), sidename.For("checkpoint", "s", "billing"), streams.StreamConfig{}))
		v.setPolicy("short", "billing", map[string]any{"max-age": "1h"})
		v.put("operator-policies/"+v.path()+"/cap", map[string]any{"pattern": `^(?!amq\.)`, "definition": map[string]any{"message-ttl": 5000}})
		report := doctor()
		assert.Contains(t, report, `the policy "short" applies to runnel.*: max-age can erase a checkpoint`)
		assert.Contains(t, report, `the operator policy "cap" applies to runnel.*: message-ttl`)

		v.put("policies/"+v.path()+"/runnel", map[string]any{
			"pattern": `^runnel\.`, "priority": 1, "apply-to": "queues", "definition": map[string]any{"queue-leader-locator": "client-local"},
		})
		assert.NotContains(t, doctor(), `"short"`)
	})
}
