package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The figures are made up, so that each ratio can come from only one pairing.
const output = `rabbitmq: 4.2.5
cpu: Fast & <Cheap>
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=native-2        10  1 ns/op  9000 msg/s
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=native-2        10  1 ns/op  1000 msg/s
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=native-2        10  1 ns/op  3000 msg/s
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=amqp-2          10  1 ns/op  110 msg/s
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=vendor-send-2   10  1 ns/op  1000 msg/s
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=vendor-batch-2  10  1 ns/op  1900 msg/s
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=vendor-batch-2  10  1 ns/op  2100 msg/s
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=amqp091-2       10  1 ns/op  100 msg/s
BenchmarkPublish/size=100/mode=plain/goroutines=1/client=frames-2        10  1 ns/op  4000 msg/s
BenchmarkRead/size=100/chunks=full/mode=plain/readers=1/client=vendor    10  1 ns/op  500 msg/s  80 cpu-ns/msg
BenchmarkRead/size=100/chunks=full/mode=reuse/readers=1/client=native    10  1 ns/op  3000 msg/s  20 cpu-ns/msg
BenchmarkLatency/rate=50/client=native-2                                 10  1 ns/op  100000 p50-ns
BenchmarkLatency/rate=50/client=vendor-send-2                            10  1 ns/op  400000 p50-ns
BenchmarkLatency/rate=50/client=vendor-batch-2                           10  1 ns/op  200000 p50-ns
PASS
`

func TestTablesCompareMediansWithTheBestPeer(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(true, nil, strings.NewReader(output), &out))
	require.Subset(t, strings.Split(out.String(), "\n"), []string{
		"### Publish",
		"| size | mode | goroutines | native | vendor | ratio | frames | amqp | amqp091 | ratio |",
		"| 100 | plain | 1 | 3.00 | 2.00 | **1.50×** | 4.00 | 0.11 | 0.10 | **1.10×** |",
		"| 100 | full | reuse | 1 | 3.00 |  | **6.00×** | 25.0% |",
		"| 50 | p50, ms | 0.10 | 0.20 | **0.50×** |",
	})
}

func TestBundlesAreComparedWithTheNearestMode(t *testing.T) {
	const output = `BenchmarkBundlePublish/size=100/mode=plain/client=vendor-send-2    10  1 ns/op  1000 msg/s
BenchmarkBundlePublish/size=100/mode=plain/client=amqp091-2                10  1 ns/op  100 msg/s
BenchmarkBundlePublish/size=100/mode=named/client=vendor-batch-2           10  1 ns/op  500 msg/s
BenchmarkBundlePublish/size=100/mode=bundled/client=amqp-2                 10  1 ns/op  7000 msg/s  0.02 allocs/msg
BenchmarkBundlePublish/size=100/mode=bundled/client=hand-packed-2          10  1 ns/op  9000 msg/s
BenchmarkBundlePublish/size=100/mode=named-packed/client=native-2          10  1 ns/op  4000 msg/s  0 allocs/msg
BenchmarkBundlePublish/size=100/mode=named-bundled/client=amqp-2           10  1 ns/op  6000 msg/s
BenchmarkBundleLatency/rate=50000/mode=plain/client=native-2               10  1 ns/op  2000000 p99-ns
BenchmarkBundleLatency/rate=50000/mode=bundled/client=amqp-2               10  1 ns/op  5000000 p99-ns
BenchmarkBundleScale/op=read/messages=10/client=amqp-2                     10  2000000000 ns/op
BenchmarkBundleCompression/codec=zstd/client=amqp-2                        10  1 ns/op  3000 read-msg/s  61 stored-B/msg
`
	var out strings.Builder
	require.NoError(t, run(true, nil, strings.NewReader(output), &out))
	require.Subset(t, strings.Split(out.String(), "\n"), []string{
		"| size | mode | native | allocs | vendor | ratio | amqp | allocs | amqp091 | ratio | to vendor | hand-packed |",
		"| 100 | bundled |  |  |  |  | 7.00 | 0.02 |  | **70.0×** | **7.00×** | 9.00 |",
		"| 100 | named-packed | 4.00 | 0.00 |  | **8.00×** |  |  |  |  |  |  |",
		"| 100 | named-bundled |  |  |  |  | 6.00 |  |  | **60.0×** | **12.0×** |  |",
		"| 50000 | bundled | p99, ms |  | 5.00 | **2.50×** |",
		"| read | 10 | seconds | 2.00 |",
		"| zstd | read, k msg/s | 3.00 |",
		"| zstd | bytes stored | 61.0 |",
	})
}

func TestChartDrawsRatiosToScale(t *testing.T) {
	file := filepath.Join(t.TempDir(), "bench.txt")
	require.NoError(t, os.WriteFile(file, []byte(output), 0o600))
	var out strings.Builder
	require.NoError(t, run(false, []string{file}, nil, &out))

	var chart struct {
		Texts []string `xml:"text"`
		Rects []struct {
			Width  float64 `xml:"width,attr"`
			Height float64 `xml:"height,attr"`
		} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(out.String()), &chart))
	require.Subset(t, chart.Texts, []string{"Publish", "1.50×", "Read, ReuseBuffers", "6.00×", "RabbitMQ 4.2.5, Fast & <Cheap>"})
	require.NotContains(t, chart.Texts, "Publish, packed")
	var bars []float64
	for _, rect := range chart.Rects {
		if rect.Height == barHeight {
			bars = append(bars, rect.Width)
		}
	}
	require.Equal(t, []float64{plotWidth / 4, plotWidth}, bars)
}

func TestBadInputIsRefused(t *testing.T) {
	const name = "BenchmarkRead/size=1/client=native-2 10 "
	for input, want := range map[string]string{
		"PASS\n":                               "no results",
		output + "--- FAIL: BenchmarkRead/x\n": "line 18: the benchmarks failed",
		name + "NaN msg/s":                     `line 1: "NaN msg/s"`,
		name + "5 msg/s 7":                     `line 1: "7"`,
		name + "5 msg/s":                       "no headline case",
	} {
		var out strings.Builder
		require.ErrorContains(t, run(false, nil, strings.NewReader(input), &out), want)
		require.Empty(t, out.String())
	}
}

func TestNumber(t *testing.T) {
	for value, want := range map[float64]string{
		0.004: "0.00", 1.356: "1.36", 9.999: "10.0", 99.96: "100", 1234: "1,230", 999_600: "1,000,000", 19_640_000: "19,600,000",
	} {
		require.Equal(t, want, number(value))
	}
}
