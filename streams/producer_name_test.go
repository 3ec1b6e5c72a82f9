package streams

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/transport/memory"
)

// overAMQP returns what a producer would find that cannot ask the broker.
func overAMQP(t *testing.T, broker *memory.Broker) uint64 {
	p := publishNamed(t, quietClient(t, &untracked{Transport: broker.Connect()}))
	require.NoError(t, p.Close())
	return p.LastSequence()
}

func TestProducersThatShareANameLeaveTheHighestSequence(t *testing.T) {
	// Each letter is a step of the first producer, or in upper case of the second:
	// send, close, crash, or wait.
	for _, steps := range []string{"sSCc", "sScC", "sSsCc", "sSscC", "sSCswc", "sScSwX", "sSCswx", "sCsc", "sScwSwwSC", "sxSwSC"} {
		synctest.Test(t, func(t *testing.T) {
			broker, sequence := memory.NewBroker(), uint64(0)
			connections := [2]*memory.Transport{broker.Connect(), broker.Connect()}
			first := publishNamed(t, quietClient(t, connections[0]))
			client, log := loggingClient(t, connections[1])
			producers := [2]*Producer{first, publishNamed(t, client)}
			assert.Contains(t, log.String(), "name is in use")
			for _, step := range steps {
				who := 0
				if step < 'a' {
					who = 1
				}
				switch strings.ToLower(string(step)) {
				case "s":
					sequence += 100
					require.NoError(t, producers[who].Publish(t.Context(), Message{Sequence: sequence}))
				case "c":
					require.NoError(t, producers[who].Close(), steps)
				case "x":
					require.NoError(t, connections[who].Close())
				case "w":
					time.Sleep(advanceInterval)
				}
			}
			other, err := quietClient(t, broker.Connect()).NewProducer(t.Context(), "s", ProducerConfig{})
			require.NoError(t, err)
			require.NoError(t, other.Publish(t.Context(), Message{}))
			assert.Equal(t, sequence, overAMQP(t, broker), steps)
		})
	}
}

func TestAProducerTakesTheRecordOverOnceTheOtherHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := memory.New()
		client := quietClient(t, backend)
		first, second := publishNamed(t, client, 1), publishNamed(t, client)
		require.NoError(t, first.Close())
		require.NoError(t, second.Publish(t.Context(), Message{Sequence: 2}))
		time.Sleep(2 * pollInterval)
		require.NoError(t, second.Close())
		value, err := sidestream.New(backend, sidename.For("sequence", "s", "p")).Peek(t.Context())
		require.NoError(t, err)
		var record struct{ Closed bool }
		require.NoError(t, json.Unmarshal(value, &record))
		assert.True(t, record.Closed, "the next run has nothing to search")
	})
}

func TestAnExclusiveProducerThatIsCutOffStopsWhileItsSuccessorRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, config := memory.NewBroker(), ProducerConfig{Name: "p", Exclusive: true}
		connection := broker.Connect()
		first, err := quietClient(t, connection).NewProducer(t.Context(), "s", config)
		require.NoError(t, err)
		connection.Cut()
		require.NoError(t, first.Publish(t.Context(), Message{Sequence: 1}), "without a successor it carries on")

		client, log := loggingClient(t, broker.Connect())
		time.AfterFunc(time.Minute, connection.Cut)
		second, err := client.NewProducer(t.Context(), "s", config)
		require.NoError(t, err)
		assert.Contains(t, log.String(), "waiting for the producer's name")
		assert.ErrorIs(t, first.Publish(t.Context(), Message{Sequence: 2, Body: []byte("stale")}), ErrNameTaken)
		require.NoError(t, second.Publish(t.Context(), Message{Sequence: 2}))
		assert.Equal(t, ProducerStats{Confirmed: 1}, second.Stats())
	})
}

func TestAVisitorThatSendsNothingDoesNotStopAnExclusiveProducer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := quietClient(t, memory.New())
		holder, err := client.NewProducer(t.Context(), "s", ProducerConfig{Name: "p", Exclusive: true})
		require.NoError(t, err)
		require.NoError(t, holder.Publish(t.Context(), Message{Sequence: 1}))
		require.NoError(t, publishNamed(t, client).Close())
		require.NoError(t, holder.Publish(t.Context(), Message{Sequence: 2}))
		time.Sleep(advanceInterval + pollInterval)
		require.NoError(t, holder.Flush(t.Context()))

		require.NoError(t, publishNamed(t, client, 3).Close())
		assert.ErrorIs(t, holder.Close(), ErrNameTaken, "one that sends does")
	})
}
