package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/released"
	"github.com/runnel/runnel/streams"
)

var resumeImport = []string{"publish", "events", "--name", "import", "--resume"}

// refusesOtherInputs is for a stream that holds the numbers up to 100.
func (u user) refusesOtherInputs() {
	for _, other := range []string{
		numbers(2, 200), numbers(1, 99), "", numbers(1, 99) + "\n101\n",
		strings.Replace(numbers(1, 200), "\n50\n", "\nchanged\n", 1), strings.Replace(numbers(1, 200), "\n50\n", "\n\n", 1),
	} {
		u.typing(other).start(resumeImport...).ends(exitConflict, `not the input that "import" began with`, "nothing was sent")
	}
}

func TestResumeRefusesAnotherInput(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, _ = u.alone()
		u.declare("events")
		u.typing(numbers(1, 100)).ok(resumeImport...)
		u.refusesOtherInputs()
		u.typing(strings.ReplaceAll(numbers(1, 110), "\n", "\r\n")).start(resumeImport...).ends(exitOK, "skipped 100 messages", "published 10 messages")

		changed := "first\n" + numbers(2, 120)
		u.typing(changed).start(append(resumeImport, "--force")...).ends(exitOK, "published 10 messages")
		u.typing(changed + "121\n").ok(resumeImport...)
		assert.Equal(t, numbers(1, 121), u.ok("read", "events"))
	})
}

func TestResumeChecksAnImportOfTheReleasedVersion(t *testing.T) {
	runnel := released.Command(t)
	onBoth(t, func(t *testing.T, u user) {
		u, _ = u.alone()
		u.declare("events")
		released.Run(t, numbers(1, 100), runnel, "publish", "events", "--name", "import", "--url", u.url)
		u.refusesOtherInputs()
		u.typing(numbers(1, 150)).start(resumeImport...).ends(exitOK, "published 50 messages")
		released.Run(t, numbers(1, 170), runnel, append(resumeImport, "--url", u.url)...)
		u.typing(numbers(1, 160)+numbers(162, 200)).start(resumeImport...).ends(exitConflict, "lines 151 to 170")
		u.typing(numbers(1, 200)).start(resumeImport...).ends(exitOK, "published 30 messages")
		assert.Equal(t, numbers(1, 200), u.ok("read", "events"))
	})
}

func TestResumeChecksLinesThatRetentionRemoved(t *testing.T) {
	onBoth(t, func(_ *testing.T, u user) {
		u, _ = u.alone()
		u.declare("events", smallRetention...)
		u.typing(numbers(1, 100)).ok(resumeImport...)
		u.overflow("events", 100)
		u.typing(numbers(2, 200)).start(resumeImport...).ends(exitConflict, "not the input")
		u.typing(numbers(1, 101)).start(resumeImport...).ends(exitOK, "published 1 message ")
	})
}

func TestResumeTakesALastLineThatHasGrown(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, _ = u.alone()
		u.declare("events")
		u.typing("a\nhal").ok(resumeImport...)
		u.typing("a\nother\nb\n").start(resumeImport...).ends(exitConflict)
		u.typing("a\nhalf\nb\n").start(resumeImport...).ends(exitOK, "line 2 has grown")
		u.typing("a\nhalf\nbb\nc\n").start(resumeImport...).ends(exitConflict)
		u.typing("a\nhalf\nb\nc\n").ok(resumeImport...)
		assert.Equal(t, "a\nhal\nb\nc\n", u.ok("read", "events"))
	})
}

func TestResumeTakesAnInputThatWasCutInsideACRLF(t *testing.T) {
	u, _ := onNative(t).alone()
	u.declare("events")
	u.typing("a\r\nbc").ok(resumeImport...)
	u.typing("a\r\nb\r\n").start(resumeImport...).ends(exitConflict)
	u.typing("a\r\nbc\r\nd\r").ok(resumeImport...)
	u.typing("a\r\nbc\r\nd\r\ne\r\n").start(resumeImport...).ends(exitOK, "published 1 message ")
}

func TestResumeSendsWhatOnePartitionLacksOnlyAfterTheCheck(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, _ = u.alone()
		const keys = "--binding-keys=a,b"
		u.declare("events", keys)
		producer, err := u.client().NewProducer(t.Context(), "events-a", streams.ProducerConfig{Name: "import"})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(t.Context(), streams.Message{Key: "a", Body: []byte("3"), Sequence: 3}))
		require.NoError(t, producer.Close())

		publish := append(resumeImport, keys, "--route", "key", "--key-separator", ":")
		u.typing("b:x\nb:y\na:z\n").start(publish...).ends(exitConflict)
		u.typing("b:1\nb:2\na:3\nb:4\n").start(publish...).ends(exitOK, "skipped 1 message ", "published 3 messages")
		assert.Equal(t, "1\n2\n4\n", u.ok("read", "events-b"))
	})
}

func TestPublishNamesAJSONArray(t *testing.T) {
	u := onNative(t)
	stream := u.stream()
	for _, array := range []string{`[{"body":"a"}]`, "[\n  {\"body\": \"a\"}\n]\n"} {
		u.typing(array).start("publish", stream, "--format", "json").ends(exitBadInput, "line 1: the input is a JSON array", "jq -c")
	}
}
