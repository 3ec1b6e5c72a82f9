package cli_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// bundlesOfTen returns a stream with the numbers 0 to 29 in three bundles. The command
// could not be told where to end each.
func (u user) bundlesOfTen() string {
	stream := u.stream()
	producer, err := u.client().NewProducer(u.t.Context(), stream, streams.ProducerConfig{Bundle: true})
	require.NoError(u.t, err)
	for first := 0; first < 30; first += 10 {
		bundle := make([]streams.Message, 10)
		for i := range bundle {
			bundle[i] = streams.Message{Body: fmt.Append(nil, first+i), Filter: "f"}
		}
		require.NoError(u.t, producer.Publish(u.t.Context(), bundle...))
	}
	require.NoError(u.t, producer.Close())
	return stream
}

func TestPublishBundles(t *testing.T) {
	const lines = 5000
	onBoth(t, func(t *testing.T, u user) {
		stream, codecs := u.stream(), []string{"none", "gzip", "snappy", "lz4", "zstd"}
		for _, codec := range codecs {
			u.typing(numbers(1, lines)).start("publish", stream, "--bundle", "--compress", codec).ends(exitOK, "published 5000 messages")
		}
		for _, url := range []string{broker.NativeURL(), broker.AMQPURL()} {
			assert.True(t, u.at(url).ok("read", stream) == strings.Repeat(numbers(1, lines), len(codecs)), "over %s", url)
		}
		extents, err := u.client().Extents(t.Context(), stream)
		require.NoError(t, err)
		assert.Less(t, extents[0].Next, uint64(lines), "offsets taken")
	})
}

func TestNamedPublishResumesWithManyMessagesInOne(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		ways := []string{"--bundle", "--pack", "--bundle --compress zstd", "", "--bundle"}
		if u.url == broker.NativeURL() {
			ways = append(ways, "--compress zstd", "--pack")
		}
		stream := u.stream()
		for i, flags := range ways {
			args := append([]string{"publish", stream, "--name", "import", "--resume"}, strings.Fields(flags)...)
			j := u.typing(numbers(1, 300*(i+1))).start(args...).ends(exitOK, "published 300 messages")
			if i > 0 {
				assert.Contains(t, j.stderr.String(), fmt.Sprintf("skipped %d messages", 300*i), flags)
			}
		}
		total := 300 * len(ways)
		assert.Equal(t, numbers(1, total), u.ok("read", stream))
		assert.Contains(t, u.ok("read", stream, "--tail", "1", "--format", "json"), fmt.Sprintf(`"producer":"import","sequence":%d}`, total))
		u.typing("a\n").start("publish", stream, "--name", "import", "--bundle").ends(exitConflict, fmt.Sprint("lines up to ", total))
	})
}

func TestReadCountsInsideBundles(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.bundlesOfTen()
		for flags, want := range map[string]string{
			"--count 13":          numbers(0, 12),
			"--tail 3":            numbers(27, 29),
			"--tail 10":           numbers(20, 29),
			"--tail 14 --count 6": numbers(16, 21),
			"--tail 99":           numbers(0, 29),
			"--tail 3 --filter f": numbers(27, 29),
			"--from 1 --until 1":  numbers(10, 19),
		} {
			assert.Equal(t, want, u.ok(append([]string{"read", stream}, strings.Fields(flags)...)...), flags)
		}
	})
}

func TestNamedReadResumesInsideABundle(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.bundlesOfTen()
		place := func(fields string) string {
			return fmt.Sprintf(`{"reader":"r","stream":%q,"first":0,"last":2,%s}`+"\n", stream, fields)
		}
		assert.Equal(t, numbers(6, 8), u.ok("read", stream, "--name", "r", "--tail", "24", "--count", "3"))
		assert.Equal(t, numbers(9, 12), u.ok("read", stream, "--name", "r", "--count", "4", "--filter", "f"))
		assert.Equal(t, place(`"next":1,"index":3,"lag":2`), u.ok("offsets", "get", stream, "r", "--format", "json"))
		assert.Equal(t, strings.Fields("READER STREAM FIRST LAST NEXT LAG r "+stream+" 0 2 1:3 2"), strings.Fields(u.lagInOffsets(stream, "r")))

		assert.Equal(t, numbers(13, 19), u.ok("read", stream, "--name", "r", "--count", "7"))
		assert.Equal(t, place(`"next":2,"lag":1`), u.lagInOffsets(stream, "r", "--format", "json"))
		assert.Equal(t, numbers(20, 28), u.ok("read", stream, "--name", "r", "--count", "9"))
		last := u.start("lag", stream, "r", "--format", "json").ends(exitOK)
		assert.Equal(t, place(`"next":2,"index":9,"lag":1`), withoutAge(last.stdout.String()))
		assert.Empty(t, last.stderr.String())

		assert.Equal(t, place(`"next":2,"lag":1`), u.ok("offsets", "set", stream, "r", "2", "--format", "json"))
		assert.Equal(t, numbers(20, 29), u.ok("read", stream, "--name", "r"))
		assert.Equal(t, place(`"next":3,"lag":0`), u.lagInOffsets(stream, "r", "--format", "json"))
	})
}

func TestJSONOfBundlesCanBePublished(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		original := u.bundlesOfTen()
		output := u.ok("read", original, "--format", "json")
		lines := strings.Split(regexp.MustCompile(`"stored_at":"[^"]*",`).ReplaceAllString(output, ""), "\n")
		assert.Equal(t, fmt.Sprintf(`{"stream":%q,"offset":1,"body":"10","filter":"f"}`, original), lines[10])
		assert.Equal(t, fmt.Sprintf(`{"stream":%q,"offset":1,"index":1,"body":"11","filter":"f"}`, original), lines[11])

		plain, bundled, client := u.stream(), u.stream(), u.client()
		u.typing(output).ok("publish", plain, "--format", "json")
		u.typing(output).ok("publish", bundled, "--format", "json", "--bundle")
		assert.NotContains(t, u.ok("read", plain, "--format", "json"), "index")
		want := readAll(t, client, original)
		assert.Equal(t, want, readAll(t, client, plain))
		assert.Equal(t, want, readAll(t, client, bundled))
	})
}

func TestBenchWithBundles(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		var report struct {
			Messages int     `json:"messages"`
			Rate     float64 `json:"read_per_second"`
		}
		require.NoError(t, json.Unmarshal([]byte(u.ok("bench", "--bundle", "--count", "50", "--format", "json")), &report))
		assert.Equal(t, 50, report.Messages)
		assert.Positive(t, report.Rate)
	})
}

func TestACountThatTheServerStoreCannotRecordIsAnError(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u = u.at(broker.NativeURL())
		read := []string{"read", u.bundlesOfTen(), "--name", "r", "--store", "server", "--count"}
		assert.Equal(t, numbers(0, 9), u.ok(append(read, "10")...))
		inside := u.start(append(read, "3")...).ends(exitUsage, "inside the bundle at offset 1")
		assert.Equal(t, numbers(10, 12), inside.stdout.String())
		assert.Equal(t, numbers(10, 29), u.ok(append(read, "20")...))
	})
}
