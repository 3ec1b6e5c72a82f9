package compat_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

// requireResumes checks that the reader carries on after the second message.
func requireResumes(t *testing.T, client *streams.Client, stream string, store offsets.Store) {
	t.Helper()
	rest, err := read(t, client, stream, streams.ReaderConfig{Name: readerName, Store: store})
	require.NoError(t, err)
	require.Equal(t, 2, len(rest))
	require.Equal(t, "3", string(rest[0].Body))
}

func TestCheckpointInTheSideStream(t *testing.T) {
	forEachRun(t, func(t *testing.T, r records) {
		requireResumes(t, r.load(t, r.source(t), r.checkpoints(t)), r.source(t), nil)
	})
}

func TestCheckpointTellsThatItsStreamWasCreatedAgain(t *testing.T) {
	forEachRun(t, func(t *testing.T, r records) {
		r.Streams[r.source(t)][1].Body = "other"
		_, err := read(t, r.load(t, r.source(t), r.checkpoints(t)), r.source(t), streams.ReaderConfig{Name: readerName})
		require.ErrorIs(t, err, streams.ErrRecreated)
	})
}

func TestProbeCarriesTheCheckpoint(t *testing.T) {
	probes := 0
	forEachRun(t, func(t *testing.T, r records) {
		stored := r.Streams[r.checkpoints(t)]
		last := stored[len(stored)-1]
		if !strings.Contains(last.Body, `"probe"`) {
			return // only AMQP probes a stream that has a value
		}
		probes++
		// With the saves replaced by empty probes, as good as removed by retention.
		r.Streams[r.checkpoints(t)] = append(slices.Repeat(stored[:1], len(stored)-1), last)
		requireResumes(t, r.load(t, r.source(t), r.checkpoints(t)), r.source(t), nil)
	})
	require.Positive(t, probes)
}

func TestSequenceRecord(t *testing.T) {
	forEachRun(t, func(t *testing.T, r records) {
		lastSequence := func(names ...string) uint64 {
			producer, err := r.load(t, names...).NewProducer(t.Context(), r.source(t), streams.ProducerConfig{Name: producerName})
			require.NoError(t, err)
			defer producer.Close()
			return producer.LastSequence()
		}
		assert.EqualValues(t, 40, lastSequence(r.source(t), r.stream(t, "runnel.sequence.")))
		assert.Zero(t, lastSequence(r.source(t)), "the record must be what tells")
	})
}

func TestGroupRecord(t *testing.T) {
	member := streams.ReaderConfig{Name: groupName, SingleActive: true}
	forEachRun(t, func(t *testing.T, r records) {
		group := r.stream(t, "runnel.group.")
		all, err := read(t, r.load(t, r.source(t), group), r.source(t), member)
		require.NoError(t, err, "a record that no longer changes lets another transport take over")
		assert.Equal(t, 4, len(all))

		stored := r.Streams[group]
		r.Streams[group] = stored[:len(stored)-1]
		client := r.load(t, r.source(t), group)
		joined := make(chan error)
		go func() {
			_, err := read(t, client, r.source(t), member)
			joined <- err
		}()
		time.Sleep(2 * time.Second)
		store(t, client, group, stored[len(stored)-1:])
		err = <-joined
		require.ErrorIs(t, err, streams.ErrMixedGroup, "a renewed record shows a live member")
		assert.Regexp(t, "native|amqp", err.Error())
	})
}

func TestSplitMessage(t *testing.T) {
	forEachRun(t, func(t *testing.T, r records) {
		all, err := read(t, r.load(t, r.source(t)), r.source(t), streams.ReaderConfig{})
		require.NoError(t, err)
		require.Equal(t, 4, len(all))
		joined := *all[3]
		assert.True(t, bytes.Equal(largeBody(), joined.Body))
		joined.Body = nil
		assert.Equal(t, streams.Message{
			Stream: r.source(t), Offset: 5, Key: "large", Producer: producerName, Sequence: 40, Headers: map[string]any{"tenant": "acme"},
		}, joined)
	})
}
