package cli_test

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func TestPublishTakesFilesAsSaved(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream, longest := u.stream(), strings.Repeat("x", streams.MaxBodyBytes)
		file := filepath.Join(t.TempDir(), "saved.txt")
		require.NoError(t, os.WriteFile(file, []byte("\ufeffa\r\n\r\ncaf\xe9\r\n"+longest+"\r\n \r\nz"), 0o600))
		u.start("publish", stream, file).ends(exitOK, "published 5 messages", "skipped 1 empty line")
		u.typing("\ne\rnd\n").start("publish", stream, "-", "--keep-empty").ends(exitOK, "lone CR in 1 line")
		assert.True(t, u.ok("read", stream) == "a\ncaf\xe9\n"+longest+"\n \nz\n\ne\rnd\n")
	})
}

func TestPublishStopsAtABadLine(t *testing.T) {
	u := onNative(t)
	stream := u.stream()
	for bad, want := range map[string]string{
		`{"body":`:                    "not JSON",
		`{"bdy":"x"}`:                 `unknown field "bdy"`,
		`{"headers":{"x-death":"a"}}`: "--drop-foreign",
		`{"partial":true}`:            "--drop-foreign",
	} {
		u.typing("{\"body\":\"a\"}\n \n"+bad+"\n{\"body\":\"never\"}\n").start("publish", stream, "--format", "json").
			ends(exitBadInput, "line 3: ", want, "1 message stored before it")
	}
	u.typing("b\nc\n"+strings.Repeat("x", streams.MaxBodyBytes+1)+"\nnever\n").start("publish", stream).
		ends(exitBadInput, "line 3: the line is too long", "2 messages stored before it")
	u.typing("k=d\nnever\n").start("publish", stream, "--key-separator", "=").ends(exitBadInput, "line 2: the key separator")
	assert.Equal(t, "a\na\na\na\nb\nc\nd\n", u.ok("read", stream))
}

func TestPublishSendsEachLineOfASlowPipe(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream()
		pipe, feed := io.Pipe()
		defer feed.Close()
		publisher, follower := u.reading(pipe).start("publish", stream), u.start("read", stream, "--follow")
		for _, line := range []string{"a\n", "b\n"} {
			_, err := io.WriteString(feed, line)
			require.NoError(t, err)
			follower.stdout.await(t, line)
		}
		_, err := io.WriteString(feed, "half a li")
		require.NoError(t, err)
		publisher.interrupt()
		publisher.ends(exitInterrupted, "2 messages stored")
		follower.interrupt()
		assert.Empty(t, follower.ends(exitOK).stderr.String())
		assert.Equal(t, "a\nb\n", u.ok("read", stream))
	})
}

func TestPublishNoticesAFailureWhileItsInputIsIdle(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream()
		pipe, feed := io.Pipe()
		defer feed.Close()
		publisher := u.reading(pipe).start("publish", stream)
		_, err := io.WriteString(feed, "a\n")
		require.NoError(t, err)
		u.ok("read", stream, "--follow", "--count", "1")
		u.ok("delete", stream)
		if u.url == broker.AMQPURL() { // which tells a producer only when it publishes
			_, err = io.WriteString(feed, "b\n")
			require.NoError(t, err)
		}
		publisher.ends(exitNotFound, "stream not found")
	})
}

func TestNamedPublishRefusesOrResumes(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream()
		u.typing("a\n\nb\n").ok("publish", stream, "--name", "import")
		u.typing("a\n\nb\nc\n").start("publish", stream, "--name", "import").ends(exitConflict, "lines up to 3", "--resume")
		u.typing("a\n\nb\nc\n").start("publish", stream, "--name", "import", "--resume").
			ends(exitOK, "skipped 2 messages", "published 1 message ")
		assert.Equal(t, "a\nb\nc\n", u.ok("read", stream))
		assert.Contains(t, u.ok("read", stream, "--tail", "1", "--format", "json"), `"producer":"import","sequence":4`)
		u.typing("a\n\nb\nc\nhal").start("publish", stream, "--name", "import", "--resume").ends(exitOK, "the last line has no newline")
	})
}

func TestNamedPublishWaitsForTheName(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream()
		pipe, feed := io.Pipe()
		first := u.reading(pipe).start("publish", stream, "--name", "import")
		_, err := io.WriteString(feed, "a\n")
		require.NoError(t, err)
		u.ok("read", stream, "--follow", "--count", "1")
		second := u.typing("a\nb\nc\n").start("publish", stream, "--name", "import", "--resume")
		second.stderr.await(t, "waiting for the producer's name")
		_, err = io.WriteString(feed, "b\n")
		require.NoError(t, err)
		feed.Close()
		first.ends(exitOK, "published 2 messages")
		second.ends(exitOK, "skipped 2 messages", "published 1 message ")
		assert.Equal(t, "a\nb\nc\n", u.ok("read", stream))
	})
}

func TestNamedPublishRefusesIfOnePartitionKnowsTheName(t *testing.T) {
	onBoth(t, func(_ *testing.T, u user) {
		stream := u.stream("--partitions", "2")
		u.typing("a\n").ok("publish", stream, "--name", "import", "--key", "k")
		u.typing("other\n").start("publish", stream, "--name", "import", "--key", "k").ends(exitConflict, "--resume")
	})
}

func readAll(t *testing.T, client *streams.Client, stream string) (all []streams.Message) {
	reader, err := client.NewReader(t.Context(), stream, streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	require.NoError(t, err)
	for m, err := range reader.Messages(t.Context()) {
		require.NoError(t, err)
		all = append(all, *m)
		all[len(all)-1].Stream, all[len(all)-1].Offset, all[len(all)-1].Index = "", 0, 0
	}
	return all
}

func TestJSONCopyLosesNothing(t *testing.T) {
	when := time.Unix(1_700_000_000, 0).UTC()
	want := []streams.Message{{}, {Body: []byte("two\nlines\r\n\x1b")}, {Body: bytes.Repeat([]byte{1}, 2*streams.MaxBodyBytes)}, {
		Body: []byte{0, 0xff}, Key: "k", Filter: "f", Sequence: math.MaxInt64, ID: "id", CorrelationID: "c",
		ContentType: "a/b", ContentEncoding: "gzip", Type: "t", AppID: "app", Time: when,
		Headers: map[string]any{
			"nil": nil, "bool": false, "text": "é", "time": when, "int8": int8(-1), "int16": int16(-2), "int32": int32(-3),
			"int64": int64(math.MaxInt64), "small": int64(1), "uint8": uint8(1), "uint16": uint16(2), "uint32": uint32(3),
			"float32": float32(0.1), "float64": 0.1, "whole": 3.0,
		},
	}}
	onBoth(t, func(t *testing.T, u user) {
		original, duplicate, client := u.stream(), u.stream(), u.client()
		producer, err := client.NewProducer(t.Context(), original, streams.ProducerConfig{Split: true})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(t.Context(), want...))

		u.typing(u.ok("read", original, "--format", "json")).ok("publish", duplicate, "--format", "json")
		got := readAll(t, client, duplicate)
		require.Len(t, got, len(want))
		assert.Equal(t, want[3], got[3])
		assert.True(t, assert.ObjectsAreEqual(want, got))
	})
}

func TestForeignMessagesAreShownAndCopied(t *testing.T) {
	u := onNative(t)
	original, duplicate := u.stream(), u.stream()
	conn, err := amqp091.Dial(broker.AMQPURL())
	require.NoError(t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, channel.QueueBind(original, original, "amq.topic", false, nil))
	require.NoError(t, channel.PublishWithContext(t.Context(), "amq.topic", original, true, false,
		amqp091.Publishing{Body: []byte("a"), ReplyTo: "answers", Headers: amqp091.Table{"x-trace": "t", "raw": []byte("abc")}}))

	line := u.ok("read", original, "--format", "json", "--follow", "--count", "1")
	fields := `"headers":{"raw":{"bytes":"YWJj"},"x-trace":"t"},"exchange":"amq.topic","routing_key":"` + original + `","reply_to":"answers","stored_at":"2`
	assert.Contains(t, line, fields)
	u.typing(line).ok("publish", duplicate, "--format", "json")
	assert.Contains(t, u.ok("read", duplicate, "--format", "json"), fields)

	const uuid = "123e4567-e89b-12d3-a456-426614174000"
	line = `{"id":"urn:uuid:` + uuid + `","content_type":"tëxt"}`
	u.typing(line).start("publish", duplicate, "--format", "json").ends(exitBadInput, "--drop-foreign")
	u.typing(line).start("publish", duplicate, "--format", "json", "--drop-foreign").ends(exitOK, "2 foreign fields")
	assert.Contains(t, u.ok("read", duplicate, "--format", "json"), `"id":"`+uuid+`"}`)
}

func TestWhateverReadWritesIsPublishedOrCounted(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		original, duplicate := u.stream(), u.stream()
		conn, err := amqp091.Dial(broker.AMQPURL())
		require.NoError(t, err)
		defer conn.Close()
		channel, err := conn.Channel()
		require.NoError(t, err)
		inMilliseconds, bulky, deep := time.Unix(1_700_000_000_000, 0), amqp091.Table{}, any("core")
		for i := range 12 {
			bulky[fmt.Sprint(i)] = strings.Repeat("h", 4000)
		}
		for range 32 {
			deep = []any{deep}
		}
		foreign := []amqp091.Publishing{
			{Timestamp: inMilliseconds}, {Headers: amqp091.Table{"at": inMilliseconds}}, {Headers: bulky}, {Headers: amqp091.Table{"x-deep": deep}},
		}
		for i, m := range foreign {
			m.Body = fmt.Append(nil, i)
			require.NoError(t, channel.PublishWithContext(t.Context(), "", original, true, false, m))
		}

		output := u.ok("read", original, "--format", "json", "--follow", "--count", fmt.Sprint(len(foreign)))
		u.typing(output).start("publish", u.stream(), "--format", "json").ends(exitBadInput, "line 3", "--drop-foreign")
		u.typing(output).start("publish", duplicate, "--format", "json", "--drop-foreign").
			ends(exitOK, "dropped 2 foreign headers")
		u.typing(`{"partial":true}`).start("publish", u.stream(), "--format", "json", "--drop-foreign").ends(exitOK, "the decoded part of 1 message")
		assert.Equal(t, numbers(0, len(foreign)-1), u.ok("read", duplicate))
	})
}

func TestPublishFlagsFillWhatALineLacks(t *testing.T) {
	u := onNative(t)
	stream := u.stream()
	u.typing(`{"body":"a"}`+"\n"+`{"body":"b","key":"own","headers":{"h":1}}`).
		ok("publish", stream, "--format", "json", "--key", "k", "--filter", "f", "--content-type", "a/b", "-H", "h=x=y", "-H", "i=")
	assert.Equal(t, []streams.Message{
		{Body: []byte("a"), Key: "k", Filter: "f", ContentType: "a/b", Headers: map[string]any{"h": "x=y", "i": ""}},
		{Body: []byte("b"), Key: "own", Filter: "f", ContentType: "a/b", Headers: map[string]any{"h": int64(1), "i": ""}},
	}, readAll(t, u.client(), stream))
}

func TestWholeFile(t *testing.T) {
	file := make([]byte, 3_500_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(file)
	copy(file, "\ufeff\r\n")
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf("earlier\n")
		u.reading(bytes.NewReader(file)).start("publish", stream, "--format", "raw").ends(exitOK, "published 1 message ")
		assert.True(t, u.ok("read", stream, "--tail", "1", "--format", "raw") == string(file))
	})
}

func TestPackAndCompress(t *testing.T) {
	u := onNative(t)
	stream := u.stream()
	flags := []string{"--pack", "--compress=gzip", "--compress=snappy", "--compress=lz4", "--compress=zstd"}
	for _, flag := range flags {
		u.typing(numbers(1, 100)).ok("publish", stream, flag)
	}
	assert.Equal(t, strings.Repeat(numbers(1, 100), len(flags)), u.ok("read", stream))
	u.at(broker.AMQPURL()).typing("a").start("publish", stream, "--compress", "zstd").ends(exitUsage, "unsupported", "--bundle")
}
