package exporter_test

import (
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

func TestOnBroker(t *testing.T) {
	broker := testbroker.New(t, testbroker.Options{Management: true})
	node := broker.Nodes[0]
	run := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
	for name, via := range map[string]struct{ url, addr string }{
		"native": {node.NativeURL(), node.NativeAddr},
		"amqp":   {node.AMQPURL(), node.AMQPAddr},
	} {
		// RabbitMQ 3.13 takes up to two minutes to forget a closed AMQP connection's consumer.
		forgetsSoon := name == "native" || !strings.HasPrefix(broker.Version(), "3.")
		run(name+"/metrics", func(t *testing.T) { checkMetrics(t, via.url, broker.ManagementURL(), forgetsSoon) })
		run(name+"/overtaken", func(t *testing.T) { checkOvertaken(t, via.url) })
		run(name+"/outage", func(t *testing.T) { checkOutage(t, via.url, faultproxy.New(t, via.addr)) })
	}
	run("management refuses", func(t *testing.T) { checkManagementFailures(t, node.NativeURL(), broker.ManagementURL()) })
}

func checkMetrics(t *testing.T, brokerURL, managementURL string, forgetsSoon bool) {
	ctx := t.Context()
	client, s := newStream(t, brokerURL, streams.StreamConfig{MaxAge: time.Hour, MaxBytes: 10_000_000, SegmentBytes: 100_000})
	publish(t, client, s, 9, 60_000)
	reader, err := client.NewReader(ctx, s, streams.ReaderConfig{Name: "billing", From: streams.First(), ManualCommit: true})
	require.NoError(t, err)
	defer reader.Close()
	var offsets []float64 // a new segment may leave a gap
	for m, err := range reader.Messages(ctx) {
		require.NoError(t, err)
		offsets = append(offsets, float64(m.Offset))
		if len(offsets) == 4 {
			require.NoError(t, reader.Commit(ctx, m))
		} else if len(offsets) == 9 {
			break
		}
	}
	resume, end := offsets[3]+1, offsets[8]+1
	checkpoints := sidename.For("checkpoint", s, "billing")
	before, err := client.Extents(ctx, checkpoints)
	require.NoError(t, err)

	exporter := start(t, dialer(brokerURL), s, "--reader", s+"=billing", "--reader", s+"=absent", "--management-url", managementURL)
	got := exporter.await(page{
		"runnel_scrape_success offsets":                     1,
		"runnel_scrape_success management":                  1,
		"runnel_scrape_success billing checkpoints":         1,
		"runnel_stream_first_offset " + s:                   0,
		"runnel_stream_end_offset " + s:                     end,
		"runnel_stream_publish_rate " + s:                   0,
		"runnel_reader_lag_offsets " + s + " billing":       end - resume,
		"runnel_reader_checkpoint_offset " + s + " billing": resume,
		"runnel_reader_has_checkpoint " + s + " billing":    1,
		"runnel_reader_lag_offsets " + s + " absent":        end,
		"runnel_reader_has_checkpoint " + s + " absent":     0,
		"runnel_scrape_success billing backlog":             1,
		"runnel_reader_overtaken " + s + " billing":         0,
		"runnel_stream_segments " + s:                       5,
		"runnel_stream_estimated_size_bytes " + s:           400_000,
		"runnel_stream_max_segment_bytes " + s:              100_000,
		"runnel_stream_max_bytes " + s:                      10_000_000,
		"runnel_stream_max_age_seconds " + s:                3600,
		"runnel_stream_consumers " + s:                      1,
	})
	assert.NotContains(t, got, "runnel_reader_checkpoint_offset "+s+" absent")
	checkFilesNameServedMetrics(t, got)
	require.Eventually(t, func() bool { return exporter.scrape()["runnel_reader_lag_seconds "+s+" billing"] >= 1 }, patience, tick)

	after, err := client.Extents(ctx, checkpoints)
	require.NoError(t, err)
	assert.Equal(t, before, after, "scrapes write no probe")
	created, err := client.Exists(ctx, sidename.For("checkpoint", s, "absent"))
	require.NoError(t, err)
	assert.False(t, created, "scrapes create no checkpoint stream")

	publish(t, client, s, 1, 1)
	assert.Positive(t, exporter.scrape()["runnel_stream_publish_rate "+s])
	require.NoError(t, reader.Close())
	exporter.await(page{"runnel_reader_lag_offsets " + s + " billing": end + 1 - resume})
	if forgetsSoon {
		exporter.await(page{"runnel_stream_consumers " + s: 0})
	}
}

func checkOvertaken(t *testing.T, brokerURL string) {
	client, s := newStream(t, brokerURL, streams.StreamConfig{MaxBytes: 200_000, SegmentBytes: 100_000})
	billing := streams.ReaderRef{Stream: s, Name: "billing"}
	publish(t, client, s, 1, 1)
	require.NoError(t, client.SetCheckpoint(t.Context(), billing, streams.First()))
	publish(t, client, s, 30, 60_000)
	exporter := start(t, dialer(brokerURL), "--reader", s+"=billing", "--reader", s+"=absent")
	exporter.await(page{"runnel_reader_overtaken " + s + " billing": 1, "runnel_reader_overtaken " + s + " absent": 0})

	require.NoError(t, client.SetCheckpoint(t.Context(), billing, streams.Next()))
	exporter.await(page{"runnel_reader_overtaken " + s + " billing": 0, "runnel_reader_lag_seconds " + s + " billing": 0})
}

func checkFilesNameServedMetrics(t *testing.T, served page) {
	named := func(path, pattern string) map[string]bool {
		text, err := os.ReadFile("../../" + path)
		require.NoError(t, err)
		names := map[string]bool{}
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			names[match[1]] = true
		}
		require.NotEmpty(t, names, path)
		return names
	}
	assert.Subset(t, served.names(), named("monitoring/alerts.yml", `(runnel_\w+)`))
	assert.Equal(t, served.names(), named("docs/monitoring.md", "(?m)^\\| `(runnel_\\w+)`"))
}

func checkOutage(t *testing.T, brokerURL string, proxy *faultproxy.Proxy) {
	client, s := newStream(t, brokerURL, streams.StreamConfig{MaxAge: time.Hour})
	publish(t, client, s, 2, 1)
	healthy := page{"runnel_scrape_success offsets": 1, "runnel_stream_end_offset " + s: 2, "runnel_reader_lag_offsets " + s + " billing": 2}
	checkFailed := func(got page) {
		delete(got, "runnel_scrape_duration_seconds")
		require.Equal(t, page{"runnel_scrape_success offsets": 0, "runnel_scrape_success billing checkpoints": 0}, got)
	}

	proxy.Refuse()
	exporter := start(t, dialer(proxy.URL(brokerURL)), "--reader", s+"=billing", "--scrape-timeout", "3s")
	checkFailed(exporter.scrape())
	proxy.Resume()
	exporter.await(healthy)

	proxy.Stall()
	checkFailed(exporter.scrape())
	proxy.Resume()
	exporter.await(healthy)
}

func checkManagementFailures(t *testing.T, brokerURL, managementURL string) {
	_, s := newStream(t, brokerURL, streams.StreamConfig{MaxAge: time.Hour})
	wrongLogin, err := url.Parse(managementURL)
	require.NoError(t, err)
	wrongLogin.User = url.UserPassword("guest", "hunter2")
	for advice, args := range map[string][]string{
		"refused the login":        {s, "--management-url", wrongLogin.String()},
		"check --management-vhost": {s, "--management-url", managementURL, "--management-vhost", "elsewhere"},
	} {
		exporter := start(t, dialer(brokerURL), args...)
		got := exporter.await(page{"runnel_scrape_success offsets": 1, "runnel_scrape_success management": 0})
		assert.NotContains(t, got.names(), "runnel_stream_consumers")
		assert.Contains(t, exporter.log(), advice)
		assert.NotContains(t, exporter.log(), "hunter2")
	}
}
