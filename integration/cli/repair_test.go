package cli_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/released"
	"github.com/runnel/runnel/internal/cli"
)

// stores are the values of --store that the user's protocol has.
func (u user) stores() []string {
	stores := []string{"stream", "file:" + u.t.TempDir()}
	if u.url == broker.NativeURL() {
		stores = append(stores, "server")
	}
	return stores
}

func (u user) awaitCaughtUp(stream, store string) {
	u.t.Helper()
	for began := time.Now(); !strings.Contains(u.ok("offsets", "get", stream, "r", "--store", store, "--format", "json"), `"lag":0`); {
		require.Less(u.t, time.Since(began), patience)
	}
}

func TestOffsetsSetTakesEffectOnARunningReader(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		for _, store := range u.stores() {
			stream := u.streamOf(numbers(0, 4))
			read := []string{"read", stream, "--name", "r", "--store", store, "--follow"}
			lone := u.start(read...)
			u.awaitCaughtUp(stream, store)
			u.start("offsets", "set", stream, "r", "3", "--store", store).ends(exitOK, `moved "r" in "`+stream+`" from offset 5`)
			lone.ends(exitConflict, "moved by someone else", "Run the command again")

			member := u.start(append(read, "--single-active")...)
			u.awaitCaughtUp(stream, store)
			u.ok("offsets", "set", stream, "r", "1", "--store", store)
			member.stdout.await(t, numbers(3, 4)+numbers(1, 4))
			member.interrupt()
			assert.Equal(t, numbers(3, 4)+numbers(1, 4), member.ends(exitOK).stdout.String())
		}
	})
}

func TestOffsetsSetWarnsAndHasADryRun(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf(numbers(0, 4))
		set := func(args ...string) *job {
			return u.start(append([]string{"offsets", "set", stream, "r", "--format", "json"}, args...)...)
		}
		assert.Contains(t, set("2", "--dry-run").ends(exitOK, "had no checkpoint", "would make one").stdout.String(), `"next":2,"lag":3`)
		assert.Contains(t, u.ok("offsets", "get", stream, "r", "--format", "json"), `"next":null`)
		set("2").ends(exitOK, "had no checkpoint", "made one")

		assert.Contains(t, set("2999-01-01", "--dry-run").ends(exitOK, "in the future", "would move").stdout.String(), `"next":5`)
		set("1767366245", "--dry-run").ends(exitOK, "past the end", "holds the offsets 0 to 4", "write @1767366245")
		u.start("offsets", "delete", stream, "r", "--dry-run").ends(exitOK, "would delete", "at offset 2")
		moved := set("-10m").ends(exitOK)
		assert.Equal(t, `moved "r" in "`+stream+`" from offset 2`+"\n", moved.stderr.String())
		assert.Contains(t, moved.stdout.String(), `"next":0`)

		u.start("offsets", "delete", stream, "r").ends(exitOK, "deleted the checkpoint", "at offset 0")
		u.start("offsets", "delete", stream, "r").ends(exitOK, "had no checkpoint")
	})
}

func TestOffsetsSetWarnsOfAReaderThatWillNotGiveWay(t *testing.T) {
	const warning = "stop it and do this again"
	runnel := released.Command(t)
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf("a\n")
		released.Run(t, "", runnel, "read", stream, "--name", "r", "--url", u.url)
		u.start("offsets", "set", stream, "r", "first").ends(exitOK, warning)
		u.ok("read", stream, "--name", "r")
		assert.NotContains(t, u.start("offsets", "set", stream, "r", "first").ends(exitOK).stderr.String(), warning)

		if u.url == broker.NativeURL() {
			stream = u.streamOf("a\n")
			u.ok("read", stream, "--name", "r", "--store", "server")
			u.start("offsets", "set", stream, "r", "first").ends(exitOK, warning)
		}
	})
}

// onNote is a standard error that calls a function before it takes a certain note.
type onNote struct {
	syncBuffer
	note string
	call func()
}

func (w *onNote) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.note) {
		w.call()
	}
	return w.syncBuffer.Write(p)
}

func TestAChangeThatTheReleasedVersionOverwritesFails(t *testing.T) {
	runnel := released.Command(t)
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf(numbers(0, 9))
		readOn := func() { released.Run(t, "", runnel, "read", stream, "--name", "r", "--count", "1", "--url", u.url) }
		readOn()
		for _, change := range [][]string{{"set", stream, "r", "5"}, {"skip", stream, "r"}, {"delete", stream, "r"}} {
			stdout, stderr := new(syncBuffer), &onNote{note: "whether it overwrites", call: readOn}
			code := cli.Run(t.Context(), append([]string{"offsets"}, change...), cli.Process{Stdout: stdout, Stderr: stderr, EnvironmentURL: u.url})
			assert.Equal(t, exitConflict, code, change)
			assert.Contains(t, stderr.String(), "has overwritten the change")
			assert.Empty(t, stdout.String())
		}
	})
}

func TestOffsetsSkip(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		for _, store := range u.stores() {
			stream := u.streamOf("good\n")
			skip := []string{"offsets", "skip", stream, "r", "--store", store}
			u.start(skip...).ends(exitConflict, "has no checkpoint")
			// Natively, this leaves a gap after the message.
			assert.Equal(t, "good\n", u.ok("read", stream, "--name", "r", "--store", store))
			u.start(skip...).ends(exitConflict, "is at the end")

			u.typing("bad\x1b\nnext\n").ok("publish", stream, "--key", "k")
			u.start(append(skip, "--dry-run")...).ends(exitOK, "would skip the message", `"bad\x1b"`)
			u.start(skip...).ends(exitOK, "skipped the message", `(key "k", 4 B): "bad\x1b"`, "from offset 1")
			assert.Equal(t, "next\n", u.ok("read", stream, "--name", "r", "--store", store))
		}
	})
}

func TestDeletingOnePartitionNeedsForce(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		numbered := u.stream("--partitions", "2")
		u.start("delete", numbered+"-1").ends(exitConflict, `super stream "`+numbered+`"`, "--force")
		u.ok("info", numbered+"-1")
		u.ok("delete", u.streamNamed(numbered+"-archive"))
		u.ok("delete", numbered+"-1", "--force")
		u.start("info", numbered+"-1").ends(exitNotFound)

		geo, free := uniqueName(), uniqueName()
		bindings := []string{"--binding", "north-east=" + geo + "-north-east", "--binding", "west=" + free}
		u.ok(append([]string{"declare", geo, "--max-age", "1h"}, bindings...)...)
		defer u.ok(append([]string{"delete", geo}, bindings...)...)
		if u.url == broker.NativeURL() {
			u.start("delete", geo+"-north-east").ends(exitConflict, "--force")
		}
		for _, partition := range []string{geo + "-north-east", free} {
			u.start("delete", partition, "--management-url", broker.ManagementURL()).ends(exitConflict, `super stream "`+geo+`"`)
		}
		u.start("delete", free, "--management-url", "http://"+closedAddress(t)).ends(exitUnreachable)

		// It could be a partition for all that AMQP can tell.
		plain := u.streamNamed(geo + "-archive")
		notes := u.start("delete", plain).ends(exitOK).stderr.String()
		assert.Equal(t, u.url == broker.AMQPURL(), strings.Contains(notes, "AMQP cannot tell"), notes)
	})
}
