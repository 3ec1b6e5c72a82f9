package streams

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport/memory"
)

// publishMixed stores runs of plain, packed, bundled and split messages, and returns
// the IDs of those whose Filter is "red".
func publishMixed(t *testing.T, client *Client, random *rand.Rand) (red []string) {
	sent := 0
	for range 12 {
		producer, err := client.NewProducer(t.Context(), "mixed", ProducerConfig{
			Split: true, Bundle: random.IntN(4) > 0, Pack: random.IntN(2) == 0, Deduplicate: random.IntN(2) == 0, Compression: Compression(random.IntN(5)),
		})
		require.NoError(t, err)
		messages, filter := make([]Message, 1+random.IntN(1<<random.IntN(12))), "red"
		for i := range messages {
			if random.IntN(300) == 0 {
				filter = []string{"", "red", "blue"}[random.IntN(3)]
			}
			sent++
			messages[i] = Message{ID: strconv.Itoa(sent), Body: []byte(strconv.Itoa(sent)), Filter: filter}
			if filter == "red" {
				red = append(red, messages[i].ID)
			}
		}
		if random.IntN(6) == 0 {
			messages[random.IntN(len(messages))].Body = make([]byte, MaxBodyBytes+1)
		}
		require.NoError(t, producer.Publish(t.Context(), messages...))
		require.NoError(t, producer.Close())
	}
	return red
}

func TestAReaderThatStopsAnywhereHandlesEachMessageOnce(t *testing.T) {
	errStop := errors.New("stop")
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random, backend := rand.New(rand.NewPCG(seed, 0)), memory.New()
			client := quietClient(t, backend)
			require.NoError(t, client.Declare(t.Context(), "mixed", StreamConfig{}))
			want := publishMixed(t, client, random)
			tail := len(want) - random.IntN(len(want)/2+1)

			var (
				got    []string
				reader *Reader
				err    error
			)
			for stopped := true; stopped; {
				if reader == nil {
					reader, err = client.NewReader(t.Context(), "mixed", ReaderConfig{
						Name: "r", From: Tail(tail), Until: End(), Filters: []string{"red"},
						ReuseBuffers: random.IntN(2) == 0, CommitEvery: 1 + random.IntN(700),
					})
					require.NoError(t, err)
				}
				stopAt, cutAt := len(got)+random.IntN(700), len(got)+random.IntN(700)
				handle := func(_ context.Context, batch []*Message) error {
					if len(got) >= stopAt {
						return errStop
					}
					for _, m := range batch {
						if len(m.Body) <= MaxBodyBytes && string(m.Body) != m.ID {
							return fmt.Errorf("message %s has the body %q", m.ID, m.Body)
						}
						got = append(got, m.ID)
						if len(got) == cutAt {
							backend.Cut()
						}
					}
					return nil
				}
				if random.IntN(2) == 0 {
					err = reader.RunBatches(t.Context(), BatchConfig{MaxMessages: 1 + random.IntN(600)}, handle)
				} else {
					err = reader.Run(t.Context(), func(ctx context.Context, m *Message) error { return handle(ctx, []*Message{m}) })
				}
				stopped = errors.Is(err, errStop)
				if !stopped || random.IntN(2) == 0 {
					require.NoError(t, reader.Close())
					reader = nil
				}
			}
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, want[len(want)-tail:], got, "seed %d", seed)
		})
	}
}
