package cli_test

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

// acrossBoth runs a test from each protocol to the other, between two virtual hosts of its own.
func acrossBoth(t *testing.T, test func(t *testing.T, from, to user, vhost string)) {
	onBoth(t, func(t *testing.T, u user) {
		from, vhost := u.alone()
		to, _ := u.at(otherProtocol(u.url)).alone()
		from.EnvironmentToURL = to.url
		test(t, from, to, vhost)
	})
}

func otherProtocol(url string) string {
	if url == broker.NativeURL() {
		return broker.AMQPURL()
	}
	return broker.NativeURL()
}

// declare is for a virtual host that goes with its test.
func (u user) declare(name string, flags ...string) {
	u.t.Helper()
	u.ok(append([]string{"declare", name, "--max-age", "1h"}, flags...)...)
}

// withoutStamps returns a stream's messages, apart from who stored them.
func (u user) withoutStamps(stream string) []streams.Message {
	all := readAll(u.t, u.client(), stream)
	for i := range all {
		all[i].Producer, all[i].Sequence = "", 0
	}
	return all
}

// publishAsOthersDo sends messages through an exchange, and waits until they are stored.
func (u user) publishAsOthersDo(vhost, stream string, messages ...amqp091.Publishing) {
	conn, err := amqp091.DialConfig(broker.AMQPURL(), amqp091.Config{Vhost: vhost})
	require.NoError(u.t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	require.NoError(u.t, err)
	require.NoError(u.t, channel.QueueBind(stream, stream+".#", "amq.topic", false, nil))
	require.NoError(u.t, channel.Confirm(false))
	for _, m := range messages {
		confirm, err := channel.PublishWithDeferredConfirm("amq.topic", stream+".eu.created", true, false, m)
		require.NoError(u.t, err)
		require.True(u.t, confirm.Wait())
	}
}

// fillWithAllKinds stores plain, bundled, split and other clients' messages, with gaps between them.
func (u user) fillWithAllKinds(vhost, stream string) {
	u.typing(numbers(1, 50)).ok("publish", stream, "--filter", "f", "--header", "h=1")
	u.ok("read", stream, "--name", "takes-an-offset")
	u.typing(numbers(51, 500)).ok("publish", stream, "--bundle", "--compress", "zstd")
	u.reading(bytes.NewReader(bytes.Repeat([]byte{0xff}, 2_500_000))).ok("publish", stream, "--format", "raw", "--key", "k")
	u.publishAsOthersDo(vhost, stream, amqp091.Publishing{
		Body: []byte("foreign"), ReplyTo: "answers", Timestamp: time.Unix(1_700_000_000_000, 0),
		Headers: amqp091.Table{"x-trace": "t", "raw": []byte{0, 1}, "x-list": []any{"a", int32(1)}},
	})
}

func TestCopyCarriesEveryKindOfMessage(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, vhost string) {
		from.declare("events")
		to.declare("events")
		from.fillWithAllKinds(vhost, "events")
		from.start("copy", "events", "events").ends(exitOK, "RUNNEL_TO_URL", `copied 502 messages to "events"`)
		from.start("copy", "events", "events").ends(exitOK, "resuming", "copied 0 messages")
		want, got := from.withoutStamps("events"), to.withoutStamps("events")
		require.Len(t, got, 502)
		assert.Equal(t, "events.eu.created", got[501].RoutingKey())
		assert.Equal(t, want[501], got[501])
		assert.True(t, assert.ObjectsAreEqual(want, got))

		// The same destination, over the other protocol and with other settings.
		from.typing("a\nb\n").ok("publish", "events", "--name", "import")
		from.start("copy", "events", "events", "--bundle", "--to-url", sameHostAs(from.url, to.url)).ends(exitOK, "copied 2 messages")
		assert.Regexp(t, `"body":"b","headers":{"runnel-source-producer":"import","runnel-source-sequence":2},.*"producer":"copy-`,
			to.ok("read", "events", "--tail", "1", "--format", "json"))
	})
}

// sameHostAs returns the login and virtual host of a URL, with the protocol of another.
func sameHostAs(protocol, url string) string {
	parts := regexp.MustCompile(`^(.*://)(.*@)([^/]*)(.*)$`)
	p, u := parts.FindStringSubmatch(protocol), parts.FindStringSubmatch(url)
	return p[1] + u[2] + p[3] + u[4]
}

func TestCopyKeepsBindingKeysApart(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		const keys = "--binding-keys=emea,amer"
		from.declare("geo", keys)
		from.typing("e1\ne2\n").ok("publish", "geo-emea")
		from.typing("a1\n").ok("publish", "geo-amer", "--key", "not a binding key")
		from.start("copy", "geo", "world", keys).ends(exitNotFound, "runnel declare world --max-age AGE --binding-keys emea,amer")

		to.declare("world", keys)
		from.ok("copy", "geo", "world", keys)
		assert.Equal(t, "e1\ne2\n", to.ok("read", "world-emea"))
		assert.Equal(t, "a1\n", to.ok("read", "world-amer"))

		to.declare("reversed", "--binding-keys=amer,emea")
		from.start("copy", "geo", "reversed", "--binding-keys=geo=emea,amer", "--binding-keys=reversed=amer,emea").ends(exitConflict, "in one order")
		to.declare("wider", "--partitions", "3")
		from.start("copy", "geo", "wider", "--binding-keys=geo=emea,amer").ends(exitConflict, `"geo" has 2 and "wider" has 3`)

		to.declare("merged")
		from.start("copy", "geo", "merged", "--binding-keys=geo=emea,amer", "--reader", "r").ends(exitUsage, "cannot be carried")
		from.ok("copy", "geo", "merged", "--binding-keys=geo=emea,amer")
		assert.ElementsMatch(t, []string{"e1", "e2", "a1"}, strings.Fields(to.ok("read", "merged")))
	})
}

func TestCopyRefusesItsOwnSource(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		other := otherProtocol(u.url)
		u, _ = u.alone()
		u.declare("orders", "--partitions", "2")
		u.typing("a\nb\n").ok("publish", "orders")
		u.start("copy", "orders", "orders").ends(exitUsage, "onto itself")
		u.start("copy", "orders", "orders-1").ends(exitUsage, "onto itself")
		u.start("copy", "orders", "orders", "--to-url", sameHostAs(other, u.url)).ends(exitUsage, "onto itself")
		u.start("copy", "orders", "missing").ends(exitNotFound, "--partitions 2")
		u.start("copy", "missing", "orders").ends(exitNotFound, `"missing"`)
		refused := u.start("copy", "orders", "orders", "--to-url", strings.Replace(other, "guest@", "secret@", 1)).ends(exitRefused, "the destination's broker")
		assert.NotContains(t, refused.stderr.String(), "secret")
		assert.Len(t, strings.Fields(u.ok("read", "orders")), 2)
	})
}

var copyName = regexp.MustCompile(`copy-[A-Z2-7]{8}`)

func TestCopyTellsDestinationsApart(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		from, _ := u.alone()
		first, _ := u.alone()
		second, _ := u.alone()
		from.declare("events")
		from.typing("a\nb\n").ok("publish", "events")
		for _, to := range []user{first, second} {
			to.declare("events")
			from.ok("copy", "events", "events", "--to-url", to.url)
			assert.Equal(t, "a\nb\n", to.ok("read", "events"))
			to.ok("delete", "events")
			to.declare("events")
		}
		second.typing("own\n").ok("publish", "events")
		again := from.start("copy", "events", "events", "--to-url", first.url)
		refused := from.start("copy", "events", "events", "--to-url", second.url).ends(exitConflict, "created again")
		again.ends(exitOK, "starts over")
		assert.Equal(t, "a\nb\n", first.ok("read", "events"))

		from.ok("offsets", "delete", "events", copyName.FindString(refused.stderr.String()))
		from.start("copy", "events", "events", "--to-url", second.url, "--force").ends(exitOK, "not from this copy")
		assert.Equal(t, "own\na\nb\n", second.ok("read", "events"))
	})
}

func TestCopyDoesNotStartOverWithoutItsCheckpoint(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		from.declare("events")
		to.declare("events")
		from.typing("a\nb\n").ok("publish", "events")
		from.ok("copy", "events", "events", "--store", "file:"+t.TempDir())
		from.start("copy", "events", "events").ends(exitConflict, "--store", "--force")
		assert.Equal(t, "a\nb\n", to.ok("read", "events"))
		for range 2 {
			from.ok("copy", "events", "events", "--force")
		}
		assert.Equal(t, "a\nb\na\nb\n", to.ok("read", "events"))
	})
}

func TestCopyQuotesNamesInTheCommandThatItSuggests(t *testing.T) {
	u, _ := onNative(t).alone()
	u.declare("geo", "--binding-keys", "$(a),b")
	u.start("copy", "geo", "it's").ends(exitNotFound, `runnel declare 'it'\''s' --max-age AGE --binding-keys '$(a),b'`)
}

// smallRetention keeps about four of overflow's lines.
var smallRetention = []string{"--max-bytes", "200kB", "--segment-bytes", "50kB"}

// overflow publishes until retention has removed an offset.
func (u user) overflow(stream string, offset uint64) {
	producer, err := u.client().NewProducer(u.t.Context(), stream, streams.ProducerConfig{})
	require.NoError(u.t, err)
	for range 12 {
		require.NoError(u.t, producer.Publish(u.t.Context(), streams.Message{Body: bytes.Repeat([]byte("x"), 60_000)}))
	}
	u.awaitExpiry(stream, offset)
}

func (u user) awaitExpiry(stream string, offset uint64) {
	client := u.client()
	require.Eventually(u.t, func() bool {
		extents, err := client.Extents(u.t.Context(), stream)
		return err == nil && extents[0].First > offset
	}, patience, 20*time.Millisecond)
}

func TestCopySaysWhatRetentionTook(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		from.declare("events", smallRetention...)
		to.declare("events")
		from.typing(numbers(1, 100)).ok("publish", "events")
		from.ok("read", "events", "--name", "slow", "--count", "5")
		from.ok("copy", "events", "events")
		from.overflow("events", 104)
		from.start("copy", "events", "events").ends(exitConflict, "retention", "--skip-expired")
		assert.Equal(t, numbers(1, 100), to.ok("read", "events"))

		from.typing("last\n").ok("publish", "events")
		from.start("copy", "events", "events", "--skip-expired").ends(exitOK, "skipping offsets that retention removed")
		assert.Equal(t, "last\n", to.ok("read", "events", "--tail", "1"))

		to.declare("late")
		from.start("copy", "events", "late", "--reader", "slow").ends(exitConflict, `"slow" over, but retention`)
	})
}

func TestCopyGoesOnIfRetentionTookOnlyWhatItHadCopied(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		from.declare("events", smallRetention...)
		to.declare("events")
		from.typing(numbers(1, 100)).ok("publish", "events")
		dir := t.TempDir()
		command := []string{"copy", "events", "events", "--store", "file:" + dir}
		key := offsets.Key{Stream: "events", Reader: copyName.FindString(from.start(command...).ends(exitOK).stderr.String())}
		store := offsets.NewFile(dir)
		early, err := store.Load(t.Context(), key)
		require.NoError(t, err)
		follower := from.start(append(command, "--follow")...)
		for i := range 8 {
			from.typing(strings.Repeat("x", 60_000)).ok("publish", "events")
			to.ok("read", "events", "--follow", "--count", fmt.Sprint(101+i))
		}
		follower.interrupt()
		follower.ends(exitOK)
		from.awaitExpiry("events", early.Next)
		want := to.ok("read", "events") + "last\n"

		require.NoError(t, store.Save(t.Context(), key, early)) // as a crash leaves it
		from.start(command...).ends(exitOK, "copied 0 messages")
		from.typing("last\n").ok("publish", "events")
		from.ok(command...)
		assert.True(t, want == to.ok("read", "events"))
	})
}

func TestCopyNeedsOnlyToReadTheSource(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		source, destination := newAccount(t), newAccount(t)
		from, to := u.at(source.url(u.url)), u.at(destination.url(u.url))
		from.declare("events")
		to.declare("events")
		from.typing("a\n").ok("publish", "events")
		source.permit("", "", "^events$")
		command := []string{"copy", "events", "events", "--store", "file:" + t.TempDir(), "--to-url"}
		from.start(append(command, to.url)...).ends(exitOK, "copied 1 message ")
		from.start(append(command, to.url)...).ends(exitOK, "copied 0 messages")
		assert.Equal(t, "a\n", to.ok("read", "events"))
	})
}

func TestCopyStopsAtHeadersThatDoNotFit(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, vhost string) {
		from.declare("events")
		to.declare("events")
		bulky := amqp091.Table{"small": "s", "large": strings.Repeat("h", 50_000)}
		from.publishAsOthersDo(vhost, "events", amqp091.Publishing{Body: []byte("a")}, amqp091.Publishing{Body: []byte("b"), Headers: bulky})
		from.start("copy", "events", "events").ends(exitBadInput, "offset 1", "--drop-foreign", "copied 1 message ")
		from.start("copy", "events", "events", "--drop-foreign").ends(exitOK, "left headers out of 1 message")
		got := to.withoutStamps("events")
		require.Len(t, got, 2)
		assert.Equal(t, map[string]any{"small": "s", streams.DroppedHeader: `1: headers["large"]`}, got[1].Headers)
	})
}

func TestABackupRestoresEachPartition(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, vhost string) {
		from.declare("orders", "--partitions", "2")
		to.declare("orders", "--partitions", "2")
		from.fillWithAllKinds(vhost, "orders-0")
		from.typing(numbers(1, 10)).ok("publish", "orders-1")
		for i := range 2 {
			partition := fmt.Sprint("orders-", i)
			backup := from.ok("read", partition, "--format", "json")
			restore := []string{"publish", partition, "--format", "json", "--name", "restore", "--resume"}
			half := strings.Index(backup, `"body":"7"`)
			to.typing(backup[:half]).start(restore...).ends(exitBadInput, "line 7", "6 messages stored")
			to.typing(backup).start(restore...).ends(exitOK, "skipped 6 messages")
			assert.True(t, assert.ObjectsAreEqual(from.withoutStamps(partition), to.withoutStamps(partition)), partition)
		}
	})
}
