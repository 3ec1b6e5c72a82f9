package sidename

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

// The hash is the start of: printf 'events\0billing' | sha256sum
func TestTheNameNeverChanges(t *testing.T) {
	assert.Equal(t, "runnel.checkpoint.events.billing.b0b907b8129b3696", For("checkpoint", "events", "billing"))
	assert.Regexp(t, `^runnel\.checkpoint\.a_b\.__ x\.[0-9a-f]{16}$`, For("checkpoint", "a\nb", "日本 x"))
}

func TestNamesStayApartAndShort(t *testing.T) {
	assert.NotEqual(t, For("k", "a.b", "c"), For("k", "a", "b.c"))
	long := "x" + strings.Repeat("é", 120)
	assert.NotEqual(t, For("k", long+"1", long), For("k", long+"2", long))
	name := For("producer-lock", long, long)
	assert.True(t, utf8.ValidString(name))
	assert.Less(t, len(name), 140)
}

func FuzzParse(f *testing.F) {
	f.Add("a.b", "c.d")
	f.Add("zürich", ".roster")
	f.Add("..", "0123456789012345678901234567890123456789012345678901")
	f.Fuzz(func(t *testing.T, stream, name string) {
		if side, ok := Parse(stream); ok {
			side.Readings()
		}
		if stream == "" || name == "" {
			return
		}
		for _, suffix := range []string{"", ".roster"} {
			side, ok := Parse(For("group", stream, name) + suffix)
			assert.True(t, ok)
			assert.True(t, side.Is(Owner{stream, name}))
			assert.Contains(t, side.Readings(), Owner{Shorten(stream), Shorten(name)})
		}
		assert.True(t, Readable(name) || MayBeShortened(Shorten(name)))
	})
}
