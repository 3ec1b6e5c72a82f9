package console

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		"plain é 世界 \ufffd": "plain é 世界 \ufffd",
		"\x1b[2J\a":         `\x1b[2J\a`,
		"a\r\n\tb\x00\x7f":  `a\r\n\tb\x00\x7f`,
		"\u009b31m \x9b":    `\u009b31m \x9b`,
		"\u202egpj.exe":     `\u202egpj.exe`,
	} {
		assert.Equal(t, want, Escape(text))
	}
	assert.Equal(t, "a\tb\\n", string(AppendEscaped(nil, []byte("a\tb\n"), "\t")))
}

func FuzzEscape(f *testing.F) {
	f.Add("\x1b]0;title\a\xc2\x9b\xff")
	f.Fuzz(func(t *testing.T, text string) {
		escaped := Escape(text)
		require.True(t, utf8.ValidString(escaped))
		require.False(t, strings.ContainsFunc(escaped, unicode.IsControl))
		require.Equal(t, escaped, Escape(escaped))
	})
}

func TestNotesAreSafe(t *testing.T) {
	for text, want := range map[string]string{
		`unknown "amqp://me:p@ss w/rd@host/"`:                 `unknown "amqp://me:***@host/"` + "\n",
		`bad "amqp://me:12/\"3@host"`:                         `bad "amqp://me:***@host"` + "\n",
		"dial amqp://host:5672/: refused for ada@example.com": "dial amqp://host:5672/: refused for ada@example.com\n",
		"broker said \x1b[2J\nrunnel: fine":                   "broker said \\x1b[2J\n  runnel: fine\n",
	} {
		var out strings.Builder
		New(&out, false, "--count=amqp://me:p@ss w/rd@host/", `amqp://me:12/"3@host`).Notef("%s", text)
		assert.Equal(t, want, out.String())
	}
}

func TestLogger(t *testing.T) {
	const warning = "runnel: warning: link lost (stream a\\x1b, max bytes 5): cut\n"
	for verbose, want := range map[bool]string{false: warning, true: warning + "runnel: link restored (stream a\\x1b)\n"} {
		var out strings.Builder
		log := New(&out, false).Logger(verbose).With("role", "reader", "reader", "", "stream", "a\x1b")
		log.Warn("runnel: link lost", "error", errors.New("cut"), "max_bytes", 5)
		log.Info("runnel: link restored")
		log.Debug("detail")
		assert.Equal(t, want, out.String())
	}
}

func TestProgress(t *testing.T) {
	const erase, drawn = "\r\x1b[K", "\r\x1b[K\x1b[?7lworking\x1b[?7h"
	for terminal, want := range map[bool]string{false: "note\n", true: drawn + erase + "note\n" + drawn + erase} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			c := New(&out, terminal)
			c.Progress(func() string { return "too quick to show" })()
			stop := c.Progress(func() string { return "working" })
			time.Sleep(progressInterval * 3 / 2)
			c.Notef("note")
			time.Sleep(progressInterval)
			stop()
			assert.Equal(t, want, out.String())
		})
	}
}
