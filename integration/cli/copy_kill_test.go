//go:build unix

package cli_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// killOnceItStores runs a command as a process, and kills it as soon as a stream has grown.
func (u user) killOnceItStores(watcher user, stream string, stdin string, args ...string) {
	client := watcher.client()
	size := func() (sum uint64) {
		extents, err := client.Extents(u.t.Context(), stream)
		assert.NoError(u.t, err)
		for _, extent := range extents {
			sum += extent.Next
		}
		return sum
	}
	before := size()
	cmd, stderr := u.command(args...)
	cmd.Env = append(cmd.Env, "RUNNEL_TO_URL="+u.EnvironmentToURL)
	feed, err := cmd.StdinPipe()
	require.NoError(u.t, err)
	require.NoError(u.t, cmd.Start())
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		fmt.Fprint(feed, stdin)
	}()
	assert.Eventually(u.t, func() bool { return size() > before }, patience, time.Millisecond)
	require.NoError(u.t, cmd.Process.Kill())
	require.ErrorContains(u.t, cmd.Wait(), "killed", stderr.String())
	<-fed
}

func TestCopyIsExactThroughKills(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		const round = 10_000
		from.declare("orders", "--partitions", "3")
		to.declare("orders", "--partitions", "3")
		for i, flag := range []string{"--pack=false", "--bundle", "--pack"} {
			from.typing(numbers(i*round+1, i*round+round)).ok("publish", "orders", flag)
			from.killOnceItStores(to, "orders", "", "copy", "orders", "orders", "--follow", []string{"--bundle", "--pack", "--pack=false"}[i])
		}
		from.ok("copy", "orders", "orders")
		for i := range 3 {
			partition := fmt.Sprint("orders-", i)
			want := from.ok("read", partition)
			assert.InDelta(t, round, strings.Count(want, "\n"), 3)
			assert.True(t, want == to.ok("read", partition), partition)
		}
	})
}

func TestAKilledImportResumesOnlyInItsOwnInput(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, _ = u.alone()
		u.declare("orders", "--partitions", "3")
		var lines []string
		for n := range 20_000 {
			lines = append(lines, fmt.Sprintf("%d=%d\n", n%17, n))
		}
		input := strings.Join(lines, "")
		publish := []string{"publish", "orders", "--key-separator", "=", "--name", "import", "--resume"}
		u.killOnceItStores(u, "orders", input, publish...)
		u.typing(strings.Join(lines[1:], "")+lines[0]).start(publish...).ends(exitConflict, "not the input")
		u.typing(input).ok(publish...)
		assert.True(t, slices.Equal(sortedFields(numbers(0, len(lines)-1)), sortedFields(u.ok("read", "orders"))))
	})
}
