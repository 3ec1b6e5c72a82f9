package exporter

import (
	"context"
	"encoding/json"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/streams"
)

func execute(t *testing.T, url string, args ...string) error {
	cmd := Command(func(ctx context.Context) (*streams.Client, error) { return streams.Dial(ctx, url) })
	cmd.SetArgs(append([]string{"--listen", "127.0.0.1:0"}, args...))
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return cmd.ExecuteContext(ctx)
}

func TestBadArgumentsAreRefused(t *testing.T) {
	for _, args := range [][]string{
		{}, {""}, {"\xff"},
		{"--reader", "billing"}, {"--reader", "s="}, {"--reader", "=billing"},
		{"s", "--scrape-timeout", "0"},
		{"s", "--management-url", "user:hunter2@localhost"},
		{"s", "--management-url", "http://user:hunter2%@localhost"},
		{"s", "--management-url", "http://localhost:1/hunter2@localhost"},
		{"s", "--management-url", "amqp://user:hunter2@localhost"},
	} {
		err := execute(t, "mem://", args...)
		require.ErrorIs(t, err, streams.ErrInvalidConfig, "%q", args)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	require.ErrorIs(t, execute(t, "bogus://", "s"), streams.ErrInvalidURL)
}

func TestListensOnLoopbackByDefault(t *testing.T) {
	assert.Regexp(t, `^127\.0\.0\.1:`, Command(nil).Flag("listen").DefValue)
}

func TestReportsOnlyWhatManagementHas(t *testing.T) {
	for answer, want := range map[string]map[string]float64{
		`{"arguments":[],"effective_policy_definition":[]}`: {},
		`{"segments":3,"arguments":{"x-max-age":"1.5h"}}`:   {segments.name: 3, estimatedSize.name: 1e9},
		`{"arguments":{"x-max-age":"60s","x-max-length-bytes":1},"effective_policy_definition":{"max-age":"2D","max-length-bytes":5}}`: {
			ageLimit.name: 172_800, sizeLimit.name: 5,
		},
	} {
		var q management.Stream
		require.NoError(t, json.Unmarshal([]byte(answer), &q))
		got := map[string]float64{}
		report(q, func(m metric, value float64) { got[m.name] = value })
		assert.Equal(t, want, got, answer)
	}
}

func TestRate(t *testing.T) {
	const unknown = -1
	var r rates
	for _, step := range []struct {
		second int64
		end    uint64
		want   float64
	}{
		{0, 1000, unknown},
		{15, 1150, 10},
		{16, 1320, 20}, // a second scraper shares the window
		{30, 1600, 30},
		{45, 5, unknown}, // the stream was created again
		{60, 20, 1},
	} {
		got, known := r.observe("s", "s", sample{step.end, time.Unix(step.second, 0)})
		if !known {
			got = unknown
		}
		assert.Equal(t, step.want, got, "at second %d", step.second)
	}
}
