package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/notation"
	"github.com/runnel/runnel/internal/cli/scratch"
	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

const (
	// defaultBenchBytes keeps a large --size from filling the broker's disk.
	defaultBenchBytes = 200_000_000
	defaultBenchCount = 200_000
	latencySamples    = 200
)

type benchOptions struct {
	format string
	count  int
	size   int64
	pack   bool
	bundle bool
}

type benchReport struct {
	URL       string `json:"url"`
	Transport string `json:"transport"`
	Messages  int    `json:"messages"`
	BodyBytes int64  `json:"body_bytes"`
	// The rates are in messages a second.
	PublishRate float64 `json:"publish_per_second"`
	ReadRate    float64 `json:"read_per_second"`
	// The latencies run from publishing a lone message to its confirm.
	MedianLatency float64 `json:"confirm_p50_ms"`
	TailLatency   float64 `json:"confirm_p99_ms"`
}

func (a *app) benchCommand() *cobra.Command {
	o := benchOptions{size: 100}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Compare the speed of the given URLs",
		Long: `For each URL in turn, declare a temporary stream named runnel.bench.*, publish to
it, read it back and delete it. The confirm times are those of single messages.
This loads the broker as hard as one producer and one reader can.`,
		Example: `  runnel bench --url rabbitmq-stream://localhost,amqp://localhost
  runnel bench --count 1000000 --size 1KiB --bundle`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.size > streams.MaxBodyBytes {
				return usagef("--size must be at most %d bytes", streams.MaxBodyBytes)
			}
			if !cmd.Flags().Changed("count") {
				o.count = min(defaultBenchCount, int(defaultBenchBytes/o.size))
			} else if o.count < 1 {
				return usagef("--count must be above zero")
			}
			return a.bench(cmd.Context(), o)
		},
	}
	reportFlag(cmd, &o.format)
	flags := cmd.Flags()
	flags.IntVarP(&o.count, "count", "n", 0, "publish `N` messages (default 200000, or 200MB if that is fewer)")
	flags.Var(parsed(&o.size, notation.Size), "size", "the `SIZE` of each body (default 100B)")
	flags.BoolVar(&o.pack, "pack", false, "store many messages in each log entry")
	flags.BoolVar(&o.bundle, "bundle", false, "store many messages as one")
	return cmd
}

// bench reports the URLs that worked even if others fail.
func (a *app) bench(ctx context.Context, o benchOptions) error {
	var (
		reports  []benchReport
		failures []error
	)
	t := newTable("URL", "TRANSPORT", "PUBLISH", "READ", "CONFIRM P50", "CONFIRM P99")
	rate := func(perSecond float64) string {
		return fmt.Sprintf("%.0f/s (%s/s)", perSecond, notation.FormatSize(int64(perSecond*float64(o.size))))
	}
	for _, url := range endpoint.Split(a.urls()) {
		r, err := a.benchURL(ctx, url, o)
		if err != nil {
			failures = append(failures, err)
			if ctx.Err() != nil {
				break
			}
			continue
		}
		reports = append(reports, r)
		t.add(r.URL, r.Transport, rate(r.PublishRate), rate(r.ReadRate),
			fmt.Sprintf("%.2f ms", r.MedianLatency), fmt.Sprintf("%.2f ms", r.TailLatency))
	}
	if len(reports) == 0 {
		return errors.Join(failures...)
	}
	return cmp.Or(errors.Join(failures...), show(a, o.format, t.String(), reports...))
}

func (a *app) benchURL(ctx context.Context, url string, o benchOptions) (benchReport, error) {
	e, err := endpoint.Parse(url, transport.Options{})
	if err != nil {
		return benchReport{}, err
	}
	client, err := a.dial(ctx, url)
	if err != nil {
		return benchReport{}, err
	}
	defer client.Close()

	b := benchmark{client: client, options: o, body: make([]byte, o.size)}
	rand.Read(b.body)
	defer a.console.Progress(func() string {
		return fmt.Sprintf("%v: published %d and read %d of %d", e, b.published.Load(), b.read.Load(), o.count)
	})()
	report := benchReport{URL: e.String(), Transport: client.Transport().Name(), Messages: o.count, BodyBytes: o.size}
	err = scratch.With(ctx, client, "bench", func(stream string) error { return b.run(ctx, stream, &report) })
	return report, err
}

// benchmark is one run on one client.
type benchmark struct {
	client          *streams.Client
	options         benchOptions
	body            []byte
	published, read atomic.Int64
}

func (b *benchmark) run(ctx context.Context, stream string, report *benchReport) error {
	producer, err := b.client.NewProducer(ctx, stream, streams.ProducerConfig{
		Pack:     b.options.pack,
		Bundle:   b.options.bundle,
		OnResult: func(r streams.Result) { b.published.Add(int64(r.Messages)) },
	})
	if err != nil {
		return err
	}
	defer producer.Close()
	if report.PublishRate, err = b.publishRate(ctx, producer); err != nil {
		return err
	}
	if report.ReadRate, err = b.readRate(ctx, stream); err != nil {
		return err
	}
	latencies := make([]float64, min(latencySamples, b.options.count))
	for i := range latencies {
		start := time.Now()
		if err := producer.Publish(ctx, streams.Message{Body: b.body}); err != nil {
			return err
		}
		latencies[i] = float64(time.Since(start)) / float64(time.Millisecond)
	}
	slices.Sort(latencies)
	report.MedianLatency, report.TailLatency = latencies[len(latencies)/2], latencies[len(latencies)*99/100]
	return nil
}

func (b *benchmark) rateSince(start time.Time) float64 {
	return float64(b.options.count) / max(time.Since(start), time.Microsecond).Seconds()
}

func (b *benchmark) publishRate(ctx context.Context, producer *streams.Producer) (float64, error) {
	start := time.Now()
	for range b.options.count {
		if err := producer.Send(ctx, streams.Message{Body: b.body}); err != nil {
			return 0, err
		}
	}
	err := producer.Flush(ctx)
	return b.rateSince(start), err
}

func (b *benchmark) readRate(ctx context.Context, stream string) (float64, error) {
	// The broker sends as soon as the reader is open, so opening counts. Finding the
	// end would count too, which is why this stops by number.
	start := time.Now()
	reader, err := b.client.NewReader(ctx, stream, streams.ReaderConfig{From: streams.First(), ReuseBuffers: true})
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	for _, err := range reader.Messages(ctx) {
		if err != nil {
			return 0, err
		}
		read := b.read.Add(1)
		if read == int64(b.options.count) {
			break
		}
	}
	return b.rateSince(start), nil
}
