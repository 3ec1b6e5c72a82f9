package cli_test

import (
	"io"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadOneKey(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream("--partitions", "2")
		var lines strings.Builder
		for _, n := range strings.Fields(numbers(1, 4)) {
			lines.WriteString("hello:" + n + "\n")
		}
		u.typing(lines.String()).ok("publish", stream, "--key-separator", ":", "--bundle") // in partition 1
		u.typing("other\n").ok("publish", stream+"-1", "--key", "bye")
		u.typing("astray\n").ok("publish", stream+"-0", "--key", "hello")
		u.typing("5\n").ok("publish", stream, "--key", "hello")
		u.typing("none\n").ok("publish", stream+"-1")

		assert.Equal(t, numbers(1, 5), u.ok("read", stream, "--key", "hello"))
		assert.Equal(t, numbers(3, 5), u.ok("read", stream, "--key", "hello", "--tail", "3"))
		assert.Equal(t, "astray\n", u.ok("read", stream+"-0", "--key", "hello"))
		assert.Equal(t, numbers(1, 2), u.ok("read", stream, "--key", "hello", "--name", "r", "--count", "2"))
		assert.Equal(t, numbers(3, 5), u.ok("read", stream, "--key", "hello", "--name", "r"))
		assert.Contains(t, u.ok("lag", stream+"-1", "r", "--format", "json"), `"lag":0`)
		u.start("read", stream+"-1", "--key", "nobody").ends(exitOK, "1 message had no key at all")
	})
}

func TestReadAKeyHoweverItWasRouted(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		geo := uniqueName()
		for _, bindings := range [][]string{
			{"--binding-keys", "amer,emea,apac"},
			{"--binding", "amer=" + geo + ".1", "--binding", "emea=" + geo + ".2", "--binding", "apac=" + geo + ".3"},
		} {
			run := func(u user, args ...string) string { return u.ok(append(args, bindings...)...) }
			run(u, "declare", geo, "--max-age", "1h")
			for _, route := range []string{"key", "hash"} {
				run(u.typing("amer:"+route+"\nemea:"+route+"\napac:"+route+"\n"), "publish", geo, "--key-separator", ":", "--route", route)
			}
			for _, key := range []string{"amer", "emea", "apac"} {
				assert.ElementsMatch(t, []string{"key", "hash"}, strings.Fields(run(u, "read", geo, "--key", key)), key)
			}
			assert.Empty(t, run(u, "read", geo, "--key", "unbound"))
			run(u, "delete", geo)
		}
	})
}

func TestReadWithATemplate(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream()
		u.typing(`{"body":"{\"total\":9007199254740993}","key":"k","headers":{"user":"ada"}}
			{"body":"a\u001b"}`).ok("publish", stream, "--format", "json")
		assert.Equal(t, "0\tk ada 9007199254740993\n1\t <no value> <no value>\n",
			u.ok("read", stream, "--template", `{{.Offset}}\t{{.Key}} {{.Headers.user}} {{.JSON.total}}`))
		assert.Equal(t, `"a\u001b" YRs=`+"\n", u.ok("read", stream, "--from", "1", "--template", "{{json .Body}} {{base64 .Body}}"))

		failed := u.start("read", stream, "--name", "r", "--template", "{{slice .Body 0 5}}").ends(exitFailure, "offset 1")
		assert.Equal(t, `{"tot`+"\n", failed.stdout.String())
		u.StdoutIsTerminal = true
		assert.Equal(t, `a\x1b`+"\n", u.ok("read", stream, "--name", "r", "--template", "{{.Body}}"))
	})
}

func TestARangeThatIsEmptyByMistakeGetsANote(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf(numbers(0, 9))
		read := func(flags string) *job {
			return u.start(append([]string{"read", stream}, strings.Fields(flags)...)...)
		}
		for flags, note := range map[string]string{
			"--from 7 --until 2":     "--from 7 lies after --until 2",
			"--from 200 --until 100": "--from 200 lies after --until 100",
			"--from 1m --until 10m":  "which is not before --until 10m",
			"--from 1767366245":      "write @1767366245",
			"--from 1767366245123":   "write @1767366245",
			"--from 10":              "holds the offsets 0 to 9",
			"--from now":             "add --follow",
			"--from 2999-01-01":      "in the future",
			"--until yesterday":      "no message lies in this range",
		} {
			j := read(flags).ends(exitOK, note)
			assert.Empty(t, j.stdout.String(), flags)
			assert.Equal(t, 1, strings.Count(j.stderr.String(), "\n"), flags)
		}
		assert.Equal(t, numbers(0, 9), read("--until 1767366245").ends(exitOK, "write @1767366245").stdout.String())
		for _, flags := range []string{"--from yesterday --until now", "--from -10m", "--from @1767366245 --until 99", "--tail 0", "--filter none"} {
			assert.Empty(t, read(flags).ends(exitOK).stderr.String(), flags)
		}
	})
}

func TestReadShowsAPercentageWhereTheEndIsKnown(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream()
		// Each message fills a batch, and so is a write of its own.
		for range 4 {
			u.typing(strings.Repeat("x", 1<<20)).ok("publish", stream, "--format", "raw")
		}
		// The "l" ends the escape sequence before the line.
		for flags, want := range map[string]string{"": `l[1-4]\d%, read 1 `, "--follow --count 2": "l50%, read 1 ", "--follow": "lread 1 "} {
			proceed, first := make(chan struct{}), new(sync.Once)
			u.CanRedraw, u.StderrIsTerminal, u.StdoutIsFile = true, true, true
			u.Stdout = writerFunc(func(p []byte) (int, error) {
				held := true
				if first.Do(func() { held = false }); held {
					<-proceed
				}
				return io.Discard.Write(p)
			})
			j := u.start(append([]string{"read", stream}, strings.Fields(flags)...)...)
			shown := regexp.MustCompile(want)
			require.Eventually(t, func() bool { return shown.MatchString(j.stderr.String()) }, patience, 5*time.Millisecond, want)
			close(proceed)
			if flags == "--follow" {
				j.interrupt()
			}
			j.ends(exitOK)
		}
	})
}
