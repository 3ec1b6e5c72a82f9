package cursor

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
)

func open(t *testing.T, config Config) *Cursor {
	config.Link.Stream, config.Reconnector.Log = "s", slog.New(slog.DiscardHandler)
	c := New(config)
	t.Cleanup(c.Close)
	_, err := c.Place(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, c.Connect(t.Context()))
	return c
}

// drain returns the bodies up to the first error. It calls between after each fetch.
func drain(t *testing.T, c *Cursor, between func()) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var bodies strings.Builder
	for {
		messages, err := c.Fetch(ctx, false, 0)
		if err != nil {
			return bodies.String(), err
		}
		for _, m := range messages {
			bodies.Write(m.Body)
		}
		between()
	}
}

func TestEachStartAndStopHoldsThroughCuts(t *testing.T) {
	end := Position{Kind: AtEnd}
	for want, span := range map[string][2]Position{
		"abcde": {{Kind: AtFirst}, end},
		"e":     {{Kind: AtLast}, end},
		"cde":   {{Kind: AtTail, Count: 3}, end},
		"bc":    {{Kind: AtOffset, Offset: 1}, {Kind: AtOffset, Offset: 2}},
		"":      {{}, end},
	} {
		synctest.Test(t, func(t *testing.T) {
			backend := streamtest.New(t, streamtest.Texts("a", "b", "c", "d", "e")...)
			c := open(t, Config{Transport: backend, From: span[0], Until: span[1]})
			streamtest.Append(t, backend, "s", streamtest.Texts("after the stop")...)
			got, err := drain(t, c, backend.Cut)
			assert.Equal(t, want, got)
			assert.ErrorIs(t, err, ErrAtStop)
		})
	}
}

// unobserved is a backend that reports no gaps.
type unobserved struct{ transport.Transport }

func (u unobserved) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	config.Observer = nil
	return u.Transport.Subscribe(ctx, config)
}

func TestALossToRetentionIsAnErrorUnlessSkipped(t *testing.T) {
	backend := streamtest.New(t)
	require.NoError(t, backend.Delete(t.Context(), "s"))
	require.NoError(t, backend.Declare(t.Context(), transport.Declaration{Name: "s", MaxBytes: 1, SegmentBytes: 1}))
	streamtest.Append(t, backend, "s", streamtest.Texts("a", "b", "c")...)
	for _, backend := range []transport.Transport{backend, unobserved{backend}} {
		for skip, want := range map[bool]error{false: ErrExpired, true: ErrAtStop} {
			c := open(t, Config{Transport: backend, From: Position{Kind: AtOffset}, Until: Position{Kind: AtEnd}, SkipExpired: skip})
			got, err := drain(t, c, func() {})
			assert.ErrorIs(t, err, want)
			assert.Equal(t, skip, got == "c")
		}
	}
}

func TestANewStreamOfTheSameNameIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := streamtest.New(t, streamtest.Texts("old")...)
		got, err := drain(t, open(t, Config{Transport: backend, From: Position{Kind: AtFirst}}), func() {
			require.NoError(t, backend.Delete(t.Context(), "s"))
			require.NoError(t, backend.Declare(t.Context(), transport.Declaration{Name: "s"}))
			streamtest.Append(t, backend, "s", streamtest.Texts("new", "newer")...)
		})
		assert.Equal(t, "old", got)
		assert.ErrorIs(t, err, ErrRecreated)
	})
}

func TestWatchMovesAFilteredCursorPastSkippedChunks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := streamtest.New(t, transport.Message{Filter: "a"}, transport.Message{Filter: "b"}, transport.Message{Filter: "b"})
		c := open(t, Config{Transport: backend, From: Position{Kind: AtFirst}, Link: transport.SubscriptionConfig{Filters: []string{"a"}}})
		go c.Watch(t.Context())
		_, err := drain(t, c, func() {})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.EqualValues(t, 3, c.Next())
	})
}

func TestAClosedCursorOpensNoLink(t *testing.T) {
	c := open(t, Config{Transport: streamtest.New(t)})
	c.Close()
	_, err := c.Fetch(t.Context(), false, 0)
	assert.True(t, errors.Is(err, transport.ErrClosed) && c.currentLink() == nil, err)
}

func TestRereadingUpToAnUnreadableMessageDoesNotClearItsFailures(t *testing.T) {
	var b prefetchBackoff
	tries := 1
	for ; b.recordFailure(7, assumedPrefetch) && tries < 100; tries++ {
		b.advance(7)
	}
	assert.Equal(t, 3+retry.Rechecks, tries)
}

// unanswering is a backend whose links break when asked for the oldest offset.
type unanswering struct{ transport.Transport }

type unansweringLink struct{ transport.Subscription }

func (u unanswering) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	link, err := u.Transport.Subscribe(ctx, config)
	return unansweringLink{link}, err
}

func (unansweringLink) Oldest(context.Context) (uint64, error) { return 0, transport.ErrUnavailable }

func TestALinkThatKeptUpDeliversAlthoughItCannotAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := streamtest.New(t)
		require.NoError(t, backend.Delete(t.Context(), "s"))
		require.NoError(t, backend.Declare(t.Context(), transport.Declaration{Name: "s", MaxBytes: 1, SegmentBytes: 1}))
		c := open(t, Config{Transport: unanswering{backend}, Link: transport.SubscriptionConfig{Filters: []string{"a"}}})
		streamtest.Append(t, backend, "s", transport.Message{Filter: "b"}, transport.Message{Filter: "a", Body: []byte("match")})
		got, err := drain(t, c, func() {})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, "match", got)
	})
}
