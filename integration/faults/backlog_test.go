package faults_test

import (
	"context"
	"encoding/json"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/streams"
)

const (
	smallBytes = 200
	largeBytes = 1_000_000
	// bundledBytes makes a bundle as large as it gets.
	bundledBytes = 28_000
)

func TestStalledHandler(t *testing.T) {
	t.Parallel()
	stallTrial(t, map[string]backlog{
		"small":            {small: 150_000},
		"large":            {large: 100},
		"small then large": {small: 20_000, large: 100},
		"compressed":       {large: 4000, bundled: true},
	}, 7*time.Second)
}

// A backlog is so many small packed messages, followed by so many large ones.
type backlog struct {
	small, large uint64
	// bundled puts them in bundles, which compress to almost nothing.
	bundled bool
}

func (b backlog) store(t *testing.T, s stream) {
	config, large := streams.ProducerConfig{Pack: true}, largeBytes
	if b.bundled {
		config, large = streams.ProducerConfig{Bundle: true, Compression: streams.Zstd}, bundledBytes
	}
	producer := s.producer(t, s.direct, config)
	for n := uint64(1); n <= b.small+b.large; n++ {
		size := smallBytes
		if n > b.small {
			size = large
		}
		if err := producer.Send(t.Context(), numbered(n, size)); err != nil {
			t.Fatal(err)
		}
	}
	require.NoError(t, producer.Flush(limited(t, patience)))
}

// stallAt is where the reader has asked for the most: when it is used to small
// messages, and just before any large ones.
func (b backlog) stallAt() uint64 {
	if b.large == 0 {
		return 20_000
	}
	return max(b.small, 10)
}

// A stall reads a whole stream with default settings, and stops at one message
// for a while.
type stall struct {
	At  uint64
	For time.Duration
}

type stallReport struct {
	Read tally
	// Heap is the most that the whole process kept alive during the stall.
	Heap       uint64
	Reconnects uint64
}

func (s stall) run(ctx context.Context, client *streams.Client, stream string) error {
	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	if err != nil {
		return err
	}
	var (
		read audit
		heap uint64
	)
	err = reader.Run(ctx, func(_ context.Context, m *streams.Message) error {
		read.see(m)
		if numberOf(m) == s.At {
			heap = peakHeap(s.For)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(stallReport{read.tally(), heap, reader.Stats(ctx).Reconnects})
}

func peakHeap(during time.Duration) (peak uint64) {
	var memory runtime.MemStats
	for end := time.Now().Add(during); time.Now().Before(end); time.Sleep(250 * time.Millisecond) {
		runtime.GC()
		runtime.ReadMemStats(&memory)
		peak = max(peak, memory.HeapAlloc)
	}
	return peak
}

func stallTrial(t *testing.T, backlogs map[string]backlog, stallFor time.Duration) {
	group := subtests{t: t}
	defer group.wait()
	for name, b := range backlogs {
		group.run(name, func(t *testing.T) {
			s := newStream(t)
			b.store(t, s)
			onBoth(t, func(t *testing.T, p protocol) {
				proxy := faultproxy.New(t, p.addr())
				c := startChild(t, job{
					URL: proxy.URL(p.url()), Stream: s.name, Heartbeat: 2 * time.Second,
					Stall: &stall{At: b.stallAt(), For: stallFor},
				})
				limit := patience + time.Duration(b.small)*200*time.Microsecond + time.Duration(b.large)*200*time.Millisecond
				select {
				case <-c.done:
				case <-time.After(limit):
					t.Fatalf("the reader has not finished after %v", limit)
				}
				require.NoError(t, c.err)
				var report stallReport
				require.NoError(t, json.Unmarshal([]byte(c.stdout.String()), &report))
				t.Logf("%d messages, %.1f MiB of heap, %d connections", report.Read.Distinct, float64(report.Heap)/(1<<20), proxy.Accepted())
				assert.Equal(t, exactly(b.small+b.large), report.Read)
				assert.Less(t, report.Heap, uint64(64<<20))
				assert.Zero(t, report.Reconnects)
			})
		})
	}
}
