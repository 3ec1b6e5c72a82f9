package faults_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func TestProducerThroughKillsOfItsProcess(t *testing.T) {
	t.Parallel()
	crashTrial(t, 12_000, 3)
}

// A crash is a named producer that carries on from its last sequence at full speed,
// until its process is killed.
type crash struct {
	Pack, Bundle bool
	Compression  streams.Compression
	// After is how many messages it writes before the kill.
	After int64
}

// hooks send the signal from within the process, because a parent could not aim at a
// moment when messages are in flight. They print how many are.
func (c crash) hooks() streams.Hooks {
	var written, confirmed atomic.Int64
	return streams.Hooks{
		Settled: func(r streams.Result) { confirmed.Add(int64(r.Messages)) },
		Published: func(s streams.Sending) {
			if inFlight := written.Load() - confirmed.Load(); written.Load() >= c.After && inFlight > 0 {
				fmt.Print(inFlight)
				self, _ := os.FindProcess(os.Getpid()) // never fails on Unix
				_ = self.Kill()                        // the parent checks
			}
			written.Add(int64(s.Messages))
		},
	}
}

func (c crash) run(ctx context.Context, client *streams.Client, stream string) error {
	producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{Name: "writer", Pack: c.Pack, Bundle: c.Bundle, Compression: c.Compression})
	if err != nil {
		return err
	}
	const ample = 1_000_000
	return errors.Join(carryOn(ctx, producer, producer.LastSequence()+uint64(c.After)+ample), errors.New("no messages were ever in flight"))
}

// carryOn starts a little before the last sequence, as a source that cannot seek exactly does.
func carryOn(ctx context.Context, producer *streams.Producer, last uint64) error {
	const overlap = 100
	for n := max(producer.LastSequence(), overlap) - overlap + 1; n <= last; n++ {
		m := numbered(n, bodyBytes)
		m.Sequence = n
		if err := producer.Send(ctx, m); err != nil {
			return err
		}
	}
	return producer.Flush(ctx)
}

// crashTrial stores at least so many messages, and about half before the last kill.
func crashTrial(t *testing.T, messages, kills int) {
	group := subtests{t: t}
	defer group.wait()
	for _, p := range protocols {
		for kind, config := range namedAndFast(p) {
			group.run(string(p)+"/"+kind, func(t *testing.T) {
				s, random, inFlight := newStream(t), seeded(t), 0
				for range kills {
					c := startChild(t, job{URL: p.url(), Stream: s.name, Crash: &crash{
						Pack: config.Pack, Bundle: config.Bundle, Compression: config.Compression, After: 1 + random.Int64N(int64(messages/kills)),
					}})
					receive(t, "the kill", c.done)
					require.ErrorContains(t, c.err, "signal: killed")
					require.NotContains(t, c.stderr.String(), "DATA RACE")
					unconfirmed, err := strconv.Atoi(c.stdout.String())
					require.NoError(t, err)
					inFlight += unconfirmed
				}
				producer := s.producer(t, dial(t, p.url()), config)
				total := max(uint64(messages), producer.LastSequence()+1000)
				require.NoError(t, carryOn(limited(t, 3*patience), producer, total))
				require.NoError(t, producer.Close())
				stored := s.stored(t)
				t.Logf("stored %+v through %d kills, with %d messages in flight in all", stored, kills, inFlight)
				assert.Equal(t, exactly(total), stored)
			})
		}
	}
}
