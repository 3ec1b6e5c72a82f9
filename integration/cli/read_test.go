package cli_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadRanges(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf(numbers(0, 9))
		for flags, want := range map[string]string{
			"":                    numbers(0, 9),
			"--from 3 --until 5":  numbers(3, 5),
			"--from 8 --until 99": numbers(8, 9),
			"--from 99":           "",
			"--from next":         "",
			"--tail 3":            numbers(7, 9),
			"--tail 3 --count 2":  numbers(7, 8),
			"--from 1h":           numbers(0, 9),
			"--until 1h":          "",
			"--follow --until 1":  numbers(0, 1),
			"--from 2001-02-03T04:05:06Z --format raw": "0123456789",
		} {
			assert.Equal(t, want, u.ok(append([]string{"read", stream}, strings.Fields(flags)...)...), flags)
		}
	})
}

func TestReadFiltersAndPartitions(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream("--partitions", "2")
		u.typing(`{"body":"eu","filter":"eu"}
			{"body":"uk","filter":"u,k"}
			{"body":"none"}
			{"body":"us","filter":"us"}`).ok("publish", stream, "--format", "json", "--key", "hello") // in partition 1
		assert.Equal(t, "eu\nuk\n", u.ok("read", stream, "--filter", "eu", "--filter", "u,k"))
		assert.Equal(t, "eu\nnone\n", u.ok("read", stream, "--filter", "eu", "--match-unfiltered", "--partition", "1"))
		assert.Empty(t, u.ok("read", stream, "--partition", stream+"-0"))
		u.start("read", stream, "--partition", "2").ends(exitUsage, "not a partition")

		assert.Equal(t, "eu\n", u.ok("read", stream+"-1", "--filter", "eu", "--name", "r"))
		assert.Contains(t, u.ok("lag", stream+"-1", "r", "--format", "json"), `"lag":0`, "the checkpoint passes what is filtered out")
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestNamedReadCommitsOnlyWhatWasWritten(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream()
		u.typing(numbers(1, 9)).ok("publish", stream, "--filter", "f")
		assert.Equal(t, numbers(1, 2), u.ok("read", stream, "--name", "r", "--count", "2"))
		assert.Equal(t, numbers(3, 4), u.ok("read", stream, "--name", "r", "--count", "2", "--filter", "f"))

		full := u
		full.Stdout = writerFunc(func([]byte) (int, error) { return 0, errors.New("disk full") })
		full.start("read", stream, "--name", "r").ends(exitFailure, "write the output: disk full")
		full.start("read", stream, "--name", "r", "--filter", "f").ends(exitFailure, "disk full")

		stuck, entered := u, make(chan struct{})
		stuck.Stdout = writerFunc(func([]byte) (int, error) {
			close(entered)
			<-t.Context().Done()
			return 0, io.ErrClosedPipe
		})
		blocked := stuck.start("read", stream, "--name", "r", "--follow")
		select {
		case <-entered:
		case <-blocked.done:
		}
		blocked.interrupt()
		blocked.ends(exitInterrupted, "may be cut short")

		rest := u.start("read", stream, "--name", "r", "--from", "first").ends(exitOK, "carries on from its checkpoint")
		assert.Equal(t, numbers(5, 9), rest.stdout.String())
		assert.Empty(t, u.ok("read", stream, "--name", "r"))
	})
}

func TestCtrlCWithASlowReaderEndsOnACommittedLine(t *testing.T) {
	u := onNative(t)
	const total = 20_000
	stream := u.stream()
	u.typing(numbers(1, total)).ok("publish", stream, "--pack")

	pipe, feed := io.Pipe()
	slow := u
	slow.Stdout = feed
	reading := slow.start("read", stream, "--name", "r", "--follow")
	head := make([]byte, 10)
	_, err := io.ReadFull(pipe, head)
	require.NoError(t, err)
	reading.interrupt()
	go func() {
		<-reading.done
		feed.Close()
	}()
	rest, err := io.ReadAll(pipe)
	require.NoError(t, err)
	reading.ends(exitOK)
	assert.LessOrEqual(t, len(head)+len(rest), 4096, "more than one write to a pipe")
	assert.Equal(t, numbers(1, total), string(head)+string(rest)+u.ok("read", stream, "--name", "r"))
}

func TestSingleActiveHandsOver(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf("a\n")
		member := []string{"read", stream, "--name", "r", "--single-active", "--follow"}
		first := u.start(member...)
		first.stdout.await(t, "a\n")
		second := u.start(member...)
		second.stderr.await(t, "joining")
		u.typing("b\n").ok("publish", stream)
		first.stdout.await(t, "b\n")

		first.interrupt()
		first.ends(exitOK)
		u.typing("c\n").ok("publish", stream)
		second.stdout.await(t, "c\n")
		second.interrupt()
		assert.Equal(t, "c\n", second.ends(exitOK, "active on").stdout.String())
	})
}

func TestTerminalsGetEscapesAndPipesExactBytes(t *testing.T) {
	u := onNative(t)
	const hostile = "\x1b]0;x\a\u009b2J"
	stream := u.streamNamed(uniqueName() + hostile)
	u.typing(hostile+"\r\xff\tz\n").ok("publish", stream, "--format", "raw")
	assert.Equal(t, hostile+"\r\xff\tz\n\n", u.ok("read", stream))

	u.StdoutIsTerminal = true
	const escaped = `\x1b]0;x\a\u009b2J\r\xff` + "\tz"
	assert.Equal(t, escaped+`\n`+"\n", u.ok("read", stream))
	assert.Equal(t, escaped+"\n", u.ok("read", stream, "--format", "raw"))
	for _, args := range [][]string{
		{"read", stream, "--format", "json"}, {"info", stream}, {"info", stream, "--format", "json"},
		{"lag", stream, hostile}, {"info", hostile}, {"doctor", hostile}, {"read", "--" + hostile},
	} {
		j := u.start(args...)
		<-j.done
		shown := j.stdout.String() + j.stderr.String()
		assert.Contains(t, shown, "]0;x", "%q", args)
		assert.False(t, strings.ContainsAny(shown, "\x1b\a\u009b"), "%q", shown)
	}
}

func TestOffsetsAndLag(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf(numbers(0, 9))
		place := func(next string, lag int) string {
			return fmt.Sprintf(`{"reader":"r","stream":%q,"first":0,"last":9,"next":%s,"lag":%d}`+"\n", stream, next, lag)
		}
		assert.Equal(t, place("null", 10), u.ok("offsets", "get", stream, "r", "--format", "json"))
		assert.Equal(t, place("7", 3), u.ok("offsets", "set", stream, "r", "7", "--format", "json"))
		assert.Equal(t,
			strings.Fields(fmt.Sprintf("READER STREAM FIRST LAST NEXT LAG  r %s 0 9 7 3  other %[1]s 0 9 - 10", stream)),
			strings.Fields(u.lagInOffsets(stream, "r", "other")))

		watcher := u.start("lag", stream, "r", "--watch", "--interval", "100ms", "--format", "json")
		watcher.stdout.await(t, `"lag":3,"time":"`)
		assert.Equal(t, numbers(7, 9), u.ok("read", stream, "--name", "r"))
		watcher.stdout.await(t, `"lag":0`)
		watcher.interrupt()
		watcher.ends(exitOK)

		assert.Empty(t, u.start("lag", stream, "r").ends(exitOK).stderr.String())
		u.start("offsets", "set", stream, "r", "100").ends(exitOK, "past the end")
		u.start("lag", stream, "r").ends(exitOK, "past the end")

		assert.Equal(t, place("0", 10), u.ok("offsets", "set", stream, "r", "1h", "--format", "json"))
		u.ok("offsets", "delete", stream, "r")
		assert.Equal(t, place("null", 10), u.lagInOffsets(stream, "r", "--format", "json"))
	})
}

func TestSavingInTheBackgroundResumesExactly(t *testing.T) {
	u := onNative(t)
	stream := u.streamOf(numbers(0, 5))
	assert.Equal(t, numbers(0, 1), u.ok("read", stream, "--name", "r", "--commit-every", "100", "--count", "2"))
	assert.Equal(t, numbers(2, 5), u.ok("read", stream, "--name", "r", "--commit-every", "100"))
	assert.Empty(t, u.ok("read", stream, "--name", "r"))
	u.start("read", stream, "--commit-every", "100").ends(exitUsage, "needs --name")
}

func TestOtherStores(t *testing.T) {
	u := onNative(t)
	stream := u.streamOf(numbers(0, 3))
	for _, store := range []string{"file:" + t.TempDir(), "server"} {
		assert.Equal(t, numbers(0, 1), u.ok("read", stream, "--name", "r", "--store", store, "--count", "2"))
		assert.Contains(t, u.ok("offsets", "get", stream, "r", "--store", store, "--format", "json"), `"next":2`)
	}
}

func TestInfo(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream, name := u.stream("--partitions", "2"), u.client().Transport().Name()
		u.typing("hello:a\nhello:b\n").ok("publish", stream, "--key-separator", ":")
		assert.JSONEq(t, fmt.Sprintf(`{"stream":%q,"transport":%q,"super_stream":true,"partitions":[
			{"stream":"%[1]s-0","first":null,"last":null},{"stream":"%[1]s-1","first":0,"last":1}]}`, stream, name),
			u.ok("info", stream, "--format", "json"))
		assert.Equal(t, strings.Fields(fmt.Sprintf("Stream: %s Transport: %s Partitions: 2 PARTITION FIRST LAST %[1]s-0 - - %[1]s-1 0 1", stream, name)),
			strings.Fields(u.ok("info", stream)))
		assert.Equal(t, fmt.Sprintf("Stream:        %s-1\nTransport:     %s\nFirst offset:  0\nLast offset:   1\n", stream, name), u.ok("info", stream+"-1"))
	})
}

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	u := onNative(t)
	stream := u.stream()
	pipe, feed := io.Pipe()
	defer feed.Close()
	u = u.reading(pipe)
	u.CanRedraw = true
	quiet := u.start("publish", stream)
	u.StderrIsTerminal = true
	shown := u.start("publish", stream)
	require.Eventually(t, func() bool { return strings.Count(shown.stderr.String(), "published 0 messages in") > 1 }, patience, 10*time.Millisecond)
	feed.Close()
	assert.Equal(t, fmt.Sprintf("published 0 messages to %q\n", stream), quiet.ends(exitOK).stderr.String())
	shown.ends(exitOK, "\r\x1b[Kpublished 0 messages to")
}
