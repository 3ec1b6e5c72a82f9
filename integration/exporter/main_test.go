package exporter_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/cli/exporter"
	"github.com/runnel/runnel/streams"
)

const (
	patience = time.Minute
	tick     = 100 * time.Millisecond
)

type dialFunc = func(context.Context) (*streams.Client, error)

func dialer(url string) dialFunc {
	return func(ctx context.Context) (*streams.Client, error) {
		return streams.Dial(ctx, url, streams.WithQuietPeriod(testbroker.QuietPeriod), streams.WithLogger(slog.New(slog.DiscardHandler)))
	}
}

// running is the command, serving on a free port.
type running struct {
	t   *testing.T
	url string

	mu     sync.Mutex
	output strings.Builder
}

func start(t *testing.T, dial dialFunc, args ...string) *running {
	r := &running{t: t}
	cmd := exporter.Command(dial)
	cmd.SetArgs(append(args, "--listen", "127.0.0.1:0"))
	cmd.SetErr(r)
	stopped := make(chan error, 1)
	go func() { stopped <- cmd.ExecuteContext(t.Context()) }()
	t.Cleanup(func() { require.NoError(t, <-stopped) })
	address := regexp.MustCompile(`http://127.0.0.1:\d+/metrics`)
	require.Eventually(t, func() bool { return address.MatchString(r.log()) }, patience, time.Millisecond)
	r.url = address.FindString(r.log())
	return r
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.Write(p)
}

func (r *running) log() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.String()
}

// page maps a series to its value. The key is the metric's name, then its
// partition, reader and source labels, where it has them.
type page map[string]float64

func (r *running) scrape() page {
	response, err := (&http.Client{Timeout: patience}).Get(r.url)
	require.NoError(r.t, err)
	defer response.Body.Close()
	require.Equal(r.t, http.StatusOK, response.StatusCode)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(response.Body)
	require.NoError(r.t, err)
	p := page{}
	for name, family := range families {
		for _, sample := range family.Metric {
			key := name
			for _, label := range sample.Label {
				if label.GetName() != "stream" && label.GetValue() != "" {
					key += " " + label.GetValue()
				}
			}
			p[key] = sample.Gauge.GetValue()
		}
	}
	return p
}

// await scrapes until the page has the wanted values.
func (r *running) await(want page) page {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(tick) {
		got := r.scrape()
		if got.has(want) || time.Now().After(deadline) {
			require.Subset(r.t, got, want, r.log())
			return got
		}
		// The broker's count of consumers includes a scrape's own, so leave it time without any.
		time.Sleep(min(time.Duration(10*got["runnel_scrape_duration_seconds"]*float64(time.Second)), 2*time.Second))
	}
}

func (p page) has(want page) bool {
	for key, value := range want {
		if got, found := p[key]; !found || got != value {
			return false
		}
	}
	return true
}

func (p page) names() map[string]bool {
	names := map[string]bool{}
	for key := range p {
		names[strings.Fields(key)[0]] = true
	}
	return names
}

// newStream declares a stream whose name needs escaping in a URL and a label.
func newStream(t *testing.T, url string, config streams.StreamConfig) (*streams.Client, string) {
	client, err := dialer(url)(t.Context())
	require.NoError(t, err)
	stream := `exporter/"é"?` + rand.Text()
	require.NoError(t, client.Declare(t.Context(), stream, config))
	t.Cleanup(func() {
		defer client.Close()
		require.NoError(t, client.Delete(context.Background(), stream))
		require.NoError(t, client.DeleteCheckpoint(context.Background(), streams.ReaderRef{Stream: stream, Name: "billing"}))
	})
	return client, stream
}

// publish stores each message in a chunk of its own.
func publish(t *testing.T, client *streams.Client, stream string, count, size int) {
	producer, err := client.NewProducer(t.Context(), stream, streams.ProducerConfig{})
	require.NoError(t, err)
	defer producer.Close()
	for range count {
		require.NoError(t, producer.Publish(t.Context(), streams.Message{Body: make([]byte, size)}))
	}
}
