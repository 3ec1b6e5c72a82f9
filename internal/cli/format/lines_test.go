package format

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/streamtest"
)

func allLines(in io.Reader, limit int) (all []string, last uint64, err error) {
	lines := NewLines(in, limit)
	for {
		line, err := lines.Next()
		if errors.Is(err, io.EOF) {
			return all, lines.Number(), nil
		} else if err != nil {
			return all, lines.Number(), err
		}
		all = append(all, string(line))
	}
}

func TestLines(t *testing.T) {
	for text, want := range map[string][]string{
		"":                                  nil,
		"a\nb\n":                            {"a", "b"},
		"a\r\n\r\nb":                        {"a", "", "b"},
		"a\rb\r\r\n":                        {"a\rb\r"},
		"\xef\xbb\xbf":                      nil,
		"\xef\xbb\xbfcaf\xe9\n\xff\n":       {"caf\xe9", "\xff"},
		"\xe9t\xe9\n\xef\xbb\xbfb":          {"\xe9t\xe9", "\xef\xbb\xbfb"},
		"\xff\xfe\xe9\x00\r\x00\n\x00b\x00": {"é", "b"},
		"\xfe\xff\x00a\x00\n":               {"a"},
	} {
		for _, in := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			got, _, err := allLines(in, 100)
			assert.NoError(t, err)
			assert.Equal(t, want, got, "%q", text)
		}
	}
}

func TestLineLimit(t *testing.T) {
	for _, limit := range []int{10, lineBuffer - 1, lineBuffer, 2*lineBuffer - 1, 1_000_000} {
		longest := strings.Repeat("x", limit)
		for _, ending := range []string{"", "\n", "\r\n", strings.Repeat("y", 3*lineBuffer)} {
			got, number, err := allLines(strings.NewReader(longest+"\r\n"+longest+"x"+ending), limit)
			require.ErrorIs(t, err, ErrLineTooLong)
			require.True(t, len(got) == 1 && got[0] == longest)
			require.EqualValues(t, 2, number)
		}
	}
}

func TestLineCutShortIsNotReturned(t *testing.T) {
	broken := errors.New("broken")
	got, _, err := allLines(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(broken)), 100)
	assert.ErrorIs(t, err, broken)
	assert.Equal(t, []string{"whole"}, got)
}

func FuzzLines(f *testing.F) {
	f.Add("a\r\n\nb\xff")
	f.Fuzz(func(t *testing.T, text string) {
		got, _, err := allLines(strings.NewReader("\xef\xbb\xbf"+text+"\n"), len(text))
		require.NoError(t, err)
		require.Equal(t, strings.ReplaceAll(text+"\n", "\r\n", "\n"), strings.Join(got, "\n")+"\n")
	})
}

func TestALongLineIsNotCopiedOftenAsItGrows(t *testing.T) {
	const size = 8 << 20
	lines := NewLines(strings.NewReader(strings.Repeat("x", size)), size)
	assert.Less(t, streamtest.Allocated(func() {
		_, err := lines.Next()
		assert.NoError(t, err)
	}), size*3/2)
}
