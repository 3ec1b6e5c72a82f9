package integration_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
)

var combinations = flag.Uint64("combinations", 2, "how many random combinations of a reader's settings to try")

const combinationMessages = 1200

var errRefused = errors.New("refused")

// combination is a source with every form of message, and random settings to read it with.
type combination struct {
	t      *testing.T
	random *rand.Rand
	client *streams.Client
	stream string
	config streams.ReaderConfig
	// want has the IDs for each key in order, apart from those that must be parked.
	want   map[string][]string
	parked []string

	mu       sync.Mutex
	attempts map[string]int
}

func oneOf[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func forEachCombination(t *testing.T, test func(*combination, protocol)) {
	onBoth(t, func(t *testing.T, p protocol) {
		for seed := range *combinations {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				test(newCombination(t, p, rand.New(rand.NewPCG(seed, pick[uint64](p, 0, 1)))), p)
			})
		}
	})
}

func newCombination(t *testing.T, p protocol, random *rand.Rand) *combination {
	c := &combination{t: t, random: random, want: map[string][]string{}, attempts: map[string]int{}}
	c.stream = newStream(t, streams.StreamConfig{Partitions: oneOf(random, 0, 2)})
	c.client = connect(t, p.other())
	c.config = streams.ReaderConfig{
		Name: worker, From: streams.First(), Retries: 1, RetryDelay: time.Millisecond, OnFailure: streams.Park,
		Concurrency: oneOf(random, 0, 1, 16, 16), MaxCrashes: oneOf(random, 0, 3), SingleActive: oneOf(random, false, true),
		Filters: oneOf(random, nil, []string{"0", "1"}), ReuseBuffers: oneOf(random, false, true),
		CommitEvery: oneOf(random, 0, 40), BufferBytes: oneOf(random, 0, 16<<10),
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the settings were %+v", c.config)
		}
	})

	var publishing sync.WaitGroup
	for form, config := range []streams.ProducerConfig{{Split: true}, {Bundle: true}, {Bundle: true, Compression: streams.Zstd}} {
		producer := newProducer(t, c.client, c.stream, config)
		publishing.Go(func() {
			for n := form; n < combinationMessages; n += 3 {
				m := streams.Message{ID: strconv.Itoa(n), Key: strconv.Itoa(n % 21), Filter: strconv.Itoa(n / 50 % 3)}
				if m.Body = []byte(m.ID); n%300 == 150 {
					m.Body = append(m.Body, make([]byte, 2*streams.MaxBodyBytes)...)
				}
				assert.NoError(t, producer.Send(bounded(t), m))
				if n%100 < 3 {
					assert.NoError(t, producer.Flush(bounded(t)))
				}
			}
			assert.NoError(t, producer.Close())
		})
	}
	publishing.Wait()
	for n := range combinationMessages {
		switch id, key := strconv.Itoa(n), strconv.Itoa(n%21); {
		case c.config.Filters != nil && n/50%3 == 2:
		case n%225 == 150:
			c.parked = append(c.parked, id)
		default:
			c.want[key] = append(c.want[key], id)
		}
	}
	return c
}

// work is slow for some messages, fails once for others, and always for a few.
func (c *combination) work(m *streams.Message) error {
	n, _ := strconv.Atoi(m.ID)
	assert.Equal(c.t, m.ID, string(m.Body[:min(len(m.Body), len(m.ID))]))
	if n%37 == 0 {
		time.Sleep(5 * time.Millisecond)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.attempts[m.ID]++; n%225 == 150 || n%17 == 0 && c.attempts[m.ID] == 1 {
		return errRefused
	}
	return nil
}

func (c *combination) count() (wanted int) {
	for _, ids := range c.want {
		wanted += len(ids)
	}
	return wanted
}

// keepRunning starts each member again whenever it has stopped, until done returns true.
func (c *combination) keepRunning(member func(ctx context.Context), done func() bool) {
	ctx, stop := context.WithCancel(bounded(c.t))
	var members sync.WaitGroup
	defer members.Wait()
	defer stop()
	for range map[bool]int{false: 1, true: 2}[c.config.SingleActive] {
		members.Go(func() {
			for ctx.Err() == nil && !c.t.Failed() {
				member(ctx)
			}
		})
	}
	eventually(c.t, "all is handled", func() bool { return c.t.Failed() || done() })
}

// replay returns the IDs of the parked messages.
func (c *combination) replay() (ids []string) {
	c.t.Cleanup(func() {
		assert.NoError(c.t, c.client.DeleteCheckpoint(bounded(c.t), streams.ReaderRef{Stream: c.stream + ".parked", Name: worker}))
	})
	for _, m := range read(c.t, c.client, c.stream, streams.ReaderConfig{Name: worker, Parked: true}) {
		ids = append(ids, m.ID)
	}
	return ids
}

func TestAnyCombinationHandlesEachMessageOnceThroughPausesAndStops(t *testing.T) {
	forEachCombination(t, func(c *combination, p protocol) {
		proxy := faultproxy.New(c.t, p.address(shared.get(c.t)))
		client := dial(c.t, proxy.URL(p.url(shared.get(c.t))))
		var (
			got          = map[string][]string{}
			handled, ran atomic.Int64
		)
		c.keepRunning(func(ctx context.Context) {
			reader, err := client.NewReader(bounded(c.t), c.stream, c.config)
			if !assert.NoError(c.t, err) {
				return
			}
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			context.AfterFunc(ctx, func() { reader.Close() })
			err = reader.Run(bounded(c.t), func(_ context.Context, m *streams.Message) error {
				switch calls := ran.Add(1); {
				case calls%250 == 0:
					stop()
				case calls%60 == 0:
					reader.Pause()
					time.AfterFunc(time.Millisecond, reader.Resume)
				case calls%331 == 0 && !c.config.SingleActive: // a member that is cut off may repeat
					proxy.Cut()
				}
				if err := c.work(m); err != nil {
					return err
				}
				c.mu.Lock()
				defer c.mu.Unlock()
				got[m.Key] = append(got[m.Key], m.ID)
				handled.Add(1)
				return nil
			})
			assert.True(c.t, err == nil || errors.Is(err, streams.ErrClosed), "%v", err)
			assert.NoError(c.t, reader.Close())
		}, func() bool { return int(handled.Load()) >= c.count() && c.caughtUp() })
		assert.Equal(c.t, c.want, got)
		assert.ElementsMatch(c.t, c.parked, c.replay())
	})
}

func (c *combination) caughtUp() bool {
	time.Sleep(250 * time.Millisecond) // asking costs the broker much
	places, err := c.client.Checkpoints(bounded(c.t), streams.ReaderRef{Stream: c.stream, Name: worker})
	return assert.NoError(c.t, err) && !slices.ContainsFunc(places, func(p streams.Place) bool { return p.Checkpoint == nil || p.Lag > 0 })
}

func TestAnyCombinationPipesEachMessageOnceThroughCutsAndStops(t *testing.T) {
	forEachCombination(t, func(c *combination, p protocol) {
		sink := pipe.Sink{
			Stream: newStream(c.t, streams.StreamConfig{Partitions: oneOf(c.random, 0, 2)}),
			Config: streams.ProducerConfig{Split: true, Bundle: oneOf(c.random, false, true)},
		}
		proxy := faultproxy.New(c.t, p.address(shared.get(c.t)))
		sink.Client = dial(c.t, proxy.URL(p.url(shared.get(c.t))))
		var ran atomic.Int64
		c.keepRunning(func(ctx context.Context) {
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			err := pipe.Run(ctx, pipe.Source{Client: sink.Client, Stream: c.stream, Config: c.config}, sink,
				func(_ context.Context, in *streams.Message) ([]streams.Message, error) {
					switch ran.Add(1) {
					case 300, 700:
						stop()
					case 500:
						proxy.Cut()
					}
					return []streams.Message{*in}, c.work(in)
				})
			assert.ErrorIs(c.t, err, context.Canceled)
		}, c.caughtUp)
		got := map[string][]string{}
		for _, m := range read(c.t, c.client, sink.Stream, everything()) {
			got[m.Key] = append(got[m.Key], m.ID)
		}
		assert.Equal(c.t, c.want, got)
		require.ElementsMatch(c.t, c.parked, c.replay())
	})
}
