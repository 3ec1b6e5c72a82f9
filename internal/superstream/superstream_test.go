package superstream

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// counting counts the questions about keys, and can fail them.
type counting struct {
	*memory.Transport
	asked atomic.Int64
	err   error
}

func (c *counting) Route(ctx context.Context, stream, key string) ([]string, error) {
	c.asked.Add(1)
	if c.err != nil {
		return nil, c.err
	}
	return c.Transport.Route(ctx, stream, key)
}

func declared(t *testing.T, layout Layout) *counting {
	broker := &counting{Transport: memory.New()}
	require.NoError(t, broker.DeclareSuperStream(t.Context(), transport.Declaration{Name: "geo"}, layout.Bindings))
	return broker
}

func usual() Layout { return FromKeys("geo", []string{"amer", "emea"}) }

// crossed has partitions whose names suggest the wrong keys.
func crossed() Layout {
	return Layout{Bindings: []transport.Binding{{Key: "emea", Partition: "geo-amer"}, {Key: "uk", Partition: "geo-emea"}}}
}

func TestUsualKeysAreAskedForOnlyAtTheStart(t *testing.T) {
	for _, given := range []Layout{{}, usual()} {
		broker := declared(t, usual())
		picker, err := ByKey(t.Context(), broker, "geo", usual().Partitions(), given)
		require.NoError(t, err)
		for i := range 100 {
			_, err := picker.Pick(t.Context(), strconv.Itoa(i))
			require.ErrorIs(t, err, transport.ErrInvalidMessage)
		}
		var picked int
		require.Zero(t, testing.AllocsPerRun(100, func() { picked, err = picker.Pick(t.Context(), "emea") }))
		require.NoError(t, err)
		require.Equal(t, 1, picked)
		require.EqualValues(t, 2, broker.asked.Load())
	}
}

func TestOtherKeysAreAskedForOnceAndKeptWithinALimit(t *testing.T) {
	broker := declared(t, crossed())
	picker, err := ByKey(t.Context(), broker, "geo", crossed().Partitions(), Layout{})
	require.NoError(t, err)
	picks := func() {
		for want, key := range [...]string{"emea", "uk"} {
			got, err := picker.Pick(t.Context(), key)
			if err != nil || got != want {
				t.Fatalf("%s went to %d: %v", key, got, err)
			}
		}
	}

	broker.err = transport.ErrAccessDenied
	_, err = picker.Pick(t.Context(), "uk")
	require.ErrorIs(t, err, transport.ErrAccessDenied)
	require.False(t, errors.As(err, new(*transport.MessageError)), "the message is not at fault")
	broker.err = nil

	require.Zero(t, testing.AllocsPerRun(100, picks))
	for range 2 {
		_, err = picker.Pick(t.Context(), "mars")
		require.ErrorIs(t, err, transport.ErrInvalidMessage)
	}
	require.EqualValues(t, 5, broker.asked.Load(), "two at the start, the failure, uk and mars")

	for i := range 3 * spareAnswers {
		_, err := picker.Pick(t.Context(), strconv.Itoa(i))
		require.ErrorIs(t, err, transport.ErrInvalidMessage)
		require.LessOrEqual(t, len(picker.(*byKey).answers), spareAnswers+2)
	}
	picks()
}

func TestGivenKeysAreCheckedAgainstTheBindings(t *testing.T) {
	_, err := ByKey(t.Context(), declared(t, crossed()), "geo", usual().Partitions(), usual())
	require.ErrorIs(t, err, transport.ErrConflict)
}

func TestKeysThatCannotBeUsed(t *testing.T) {
	for reason, keys := range map[string][]string{
		"not 0":          nil,
		"number 2":       {"a", "", "b"},
		"given twice":    {"a", "b", "a"},
		`" b" has`:       {"a", " b"},
		`"a,b" has`:      {"a,b"},
		"it has 256":     {strings.Repeat("k", 252)},
		"1 to 255 bytes": {strings.Repeat("k", 256)},
		"line breaks":    {"a\nb"},
		"UTF-8":          {"\xff"},
		"not 10001":      make([]string, MaxPartitions+1),
	} {
		err := FromKeys("geo", keys).Err
		require.ErrorIs(t, err, transport.ErrInvalidConfig, reason)
		require.ErrorContains(t, err, reason)
	}
	require.NoError(t, FromKeys("geo", []string{strings.Repeat("k", 251), "São Paulo", "a=b"}).Err)
	for _, partition := range []string{"", "geo", "amq.geo"} {
		require.ErrorIs(t, FromBindings("geo", []transport.Binding{{Key: "a", Partition: partition}}).Err, transport.ErrInvalidConfig, partition)
	}
}

func TestLayoutsThatMislead(t *testing.T) {
	for keys, want := range map[string]bool{
		"0": false, "0,1,2": false, "amer,emea": false, "1,2,3": false,
		"2,1,0": true, "0,1,other": true, "0,2": true, "other,0": true,
	} {
		require.Equal(t, want, Misleads("geo", FromKeys("geo", strings.Split(keys, ",")).Partitions()), keys)
	}
}
