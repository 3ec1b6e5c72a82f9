package cli_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/released"
	"github.com/runnel/runnel/streams"
)

func sortedFields(text string) []string { return slices.Sorted(slices.Values(strings.Fields(text))) }

func TestCopyCarriesReadersExactly(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, vhost string) {
		from.declare("events")
		from.fillWithAllKinds(vhost, "events")
		from.typing(numbers(1, 200)).ok("publish", "events")
		// They stop among plain messages, in a bundle, around the split message, and at the end.
		counts := []int{7, 321, 500, 501, 702}
		for _, count := range counts {
			from.ok("read", "events", "--name", fmt.Sprint("r", count), "--count", fmt.Sprint(count))
		}
		from.ok("offsets", "set", "events", "r0", "first")
		to.declare("plain")
		to.declare("bundled")
		all := from.start("copy", "events", "plain", "--pack", "--readers", "--management-url", broker.ManagementURL())
		from.ok("copy", "events", "bundled", "--bundle", "--reader", "r321")
		all.ends(exitOK, `carried the place of "r321" over`)
		for _, count := range append(counts, 0) {
			name := fmt.Sprint("r", count)
			want := from.ok("read", "events", "--name", name)
			require.Equal(t, 702-count, strings.Count(want, "\n"))
			assert.True(t, want == to.ok("read", "plain", "--name", name), name)
			if count == 321 {
				assert.True(t, want == to.ok("read", "bundled", "--name", name))
			}
		}
	})
}

func TestCopyLeavesAReaderThatHasMoved(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		from.declare("events")
		to.declare("events")
		from.typing(numbers(1, 10)).ok("publish", "events")
		from.start("copy", "events", "events", "--reader", "r").ends(exitUsage, `"r" has no checkpoint`)
		from.start("copy", "events", "events", "--readers", "--management-url", "").ends(exitUsage, "--management-url", "--reader")

		carry := []string{"copy", "events", "events", "--reader", "r"}
		for range 2 {
			from.ok("read", "events", "--name", "r", "--count", "2")
			from.ok(carry...)
		}
		assert.Equal(t, "5\n", to.ok("read", "events", "--name", "r", "--count", "1"))
		from.start(carry...).ends(exitOK, "a place of its own")
		from.ok("read", "events", "--name", "r")
		from.start(carry...).ends(exitConflict, "an earlier place of its own")

		// What is published to the destination after the copy is still to be read.
		to.typing(numbers(11, 200)).ok("publish", "events")
		to.ok("offsets", "delete", "events", "r")
		from.ok(carry...)
		assert.Equal(t, numbers(11, 200), to.ok("read", "events", "--name", "r"))
	})
}

func TestCopyCarriesWhatWasHandledOutOfOrder(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		from.declare("events")
		to.declare("events")
		from.typing(numbers(1, 300)).ok("publish", "events", "--bundle")
		reader, err := from.client().NewReader(t.Context(), "events", streams.ReaderConfig{Name: "r", From: streams.First(), Concurrency: 8})
		require.NoError(t, err)
		var others sync.WaitGroup
		others.Add(297)
		errStuck := errors.New("stuck")
		require.ErrorIs(t, reader.Run(t.Context(), func(_ context.Context, m *streams.Message) error {
			if slices.Contains([]string{"20", "21", "250"}, string(m.Body)) {
				others.Wait()
				return errStuck
			}
			others.Done()
			return nil
		}), errStuck)
		require.NoError(t, reader.Close())
		from.typing("301\n").ok("publish", "events")

		from.ok("copy", "events", "events", "--reader", "r")
		assert.Equal(t, "20\n21\n250\n301\n", to.ok("read", "events", "--name", "r"))
	})
}

func TestACopyThatFollowsCarriesReadersOfEachPartition(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		from.declare("orders", "--partitions", "2")
		to.declare("orders", "--partitions", "2")
		from.typing(numbers(1, 100)).ok("publish", "orders")
		from.ok("read", "orders", "--name", "r")
		follower := from.start("copy", "orders", "orders", "--follow", "--reader", "r")
		from.typing(numbers(101, 200)).ok("publish", "orders")
		to.ok("read", "orders", "--follow", "--count", "200")
		client := to.client()
		require.Eventually(t, func() bool {
			places, err := client.Checkpoints(t.Context(), streams.ReaderRef{Stream: "orders", Name: "r"})
			return err == nil && places[0].Checkpoint != nil
		}, patience, 100*time.Millisecond)

		from.ok("read", "orders", "--name", "r", "--count", "30")
		follower.interrupt()
		follower.ends(exitOK, "copied 200 messages", `carried the place of "r" over`)
		want := sortedFields(from.ok("read", "orders", "--name", "r"))
		require.Len(t, want, 70)
		assert.Equal(t, want, sortedFields(to.ok("read", "orders", "--name", "r")))
	})
}

func TestCopyCarriesAReaderAmongTheMessagesOfItsOwnSource(t *testing.T) {
	acrossBoth(t, func(t *testing.T, first, to user, _ string) {
		second, _ := first.alone()
		second.EnvironmentToURL = to.url
		for _, u := range []user{first, second, to} {
			u.declare("events")
		}
		first.typing(numbers(1, 300)).ok("publish", "events")
		first.ok("copy", "events", "events")
		second.typing(numbers(1001, 1010)).ok("publish", "events")
		second.ok("read", "events", "--name", "r", "--count", "4")
		second.ok("copy", "events", "events", "--force", "--reader", "r")
		assert.Equal(t, numbers(1005, 1010), to.ok("read", "events", "--name", "r"))
	})
}

func TestCopyFailsIfItCannotCarryAllReaders(t *testing.T) {
	t.Parallel()
	u, _ := user{t: t, url: broker.AMQPURL()}.alone()
	long := strings.Repeat("long", 13)
	u.declare("events")
	u.declare("backup")
	u.typing("a\nb\n").ok("publish", "events")
	released.Run(t, "", released.Command(t), "offsets", "set", "events", long, "1", "--url", u.url)
	u.start("copy", "events", "backup", "--readers", "--reader", long).ends(exitUsage, "--management-url")
	u.start(managed("copy", "events", "backup", "--readers")...).ends(exitConflict, "was not carried over")
	u.ok(managed("copy", "events", "backup", "--readers", "--reader", long)...)
	assert.Equal(t, "b\n", u.ok("read", "backup", "--name", long))
}
