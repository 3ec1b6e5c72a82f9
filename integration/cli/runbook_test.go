package cli_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")
	export     = regexp.MustCompile(`(?m)^export (\w+)=.*$`)
)

// runbook gives the commands of docs/runbook.md to a shell, a section at a time.
type runbook struct {
	t        *testing.T
	sections []string
	dir      string
	// values replace those that the page exports.
	values  map[string]string
	exports string
}

func openRunbook(t *testing.T, values map[string]string) *runbook {
	page, err := os.ReadFile("../../docs/runbook.md")
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	r := &runbook{t: t, sections: strings.Split(string(page), "\n## "), dir: t.TempDir(), values: values}
	require.NoError(t, os.Symlink(self, filepath.Join(r.dir, "runnel")))
	return r
}

// follow runs the next section, which must have this title, and returns its output.
func (r *runbook) follow(title string) (stdout, stderr string) {
	r.t.Helper()
	section := r.sections[0]
	r.sections = r.sections[1:]
	require.True(r.t, strings.HasPrefix(section, title+"\n"), "the next section is not %q", title)
	script := r.exports
	for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
		script += export.ReplaceAllStringFunc(block[1], func(line string) string {
			name := export.FindStringSubmatch(line)[1]
			require.Contains(r.t, r.values, name)
			line = fmt.Sprintf("export %s='%s'", name, r.values[name])
			r.exports += line + "\n"
			return line
		})
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*patience)
	defer cancel()
	var notes strings.Builder
	cmd := exec.CommandContext(ctx, "sh", "-euc", script)
	cmd.Dir, cmd.Stderr = r.dir, &notes
	cmd.Env = append(os.Environ(), asCommand+"=1", "PATH="+r.dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	out, err := cmd.Output()
	require.NoError(r.t, err, "%s\n%s", title, &notes)
	return string(out), notes.String()
}

func TestRunbookOnTwoBrokers(t *testing.T) {
	t.Parallel()
	second := testbroker.New(t, testbroker.Options{Private: true})
	for name, urls := range map[string][2]string{
		"native to amqp": {broker.NativeURL(), second.AMQPURL()},
		"amqp to native": {broker.AMQPURL(), second.NativeURL()},
	} {
		t.Run(name, func(t *testing.T) {
			old, vhost := user{t: t, url: urls[0]}.alone()
			followRunbook(t, old, user{t: t, url: urls[1]}, vhost)
		})
	}
}

func followRunbook(t *testing.T, old, next user, vhost string) {
	var orders strings.Builder
	for n := range 60 {
		fmt.Fprintf(&orders, "customer-%d:order %d\n", n%10, n)
	}
	old.declare("orders", "--partitions", "3")
	old.typing(orders.String()).ok("publish", "orders", "--key-separator", ":", "--name", "shop", "--bundle")
	old.ok("read", "orders", "--name", "billing")
	old.declare("events")
	old.typing(numbers(1, 2)).ok("publish", "events")
	old.setAside("events", "billing", streams.Park)
	old.typing(numbers(3, 5)).ok("publish", "events")

	book := openRunbook(t, map[string]string{"RUNNEL_URL": old.url, "RUNNEL_MANAGEMENT_URL": broker.ManagementURL(), "RUNNEL_TO_URL": next.url})
	book.follow("# Runbook")

	out, _ := book.follow("Survey a broker")
	assert.Regexp(t, `(?m)^orders +3 +1h .* billing +shop$`, out)
	assert.Regexp(t, `(?m)^billing +events `, out)

	out, _ = book.follow("Look at messages")
	assert.Equal(t, numbers(1, 5)+"customer-7\torder 57\n", out)

	book.follow("Get a reader past a message")
	assert.Equal(t, numbers(4, 5), old.ok("read", "events", "--name", "billing"))

	book.follow("Move a reader")
	handled := old.ok("read", "orders", "--name", "billing", "--count", "25")
	require.Equal(t, 25, strings.Count(handled, "\n"))

	book.follow("Send parked messages on")
	assert.Equal(t, numbers(1, 2), old.ok("read", "events-retry"))

	book.follow("Back up and restore a stream")
	assert.Equal(t, numbers(1, 5), old.ok("read", "events-restored"))

	t.Cleanup(func() {
		client, err := streams.Dial(context.Background(), next.url)
		require.NoError(t, err)
		require.NoError(t, errors.Join(
			client.DeleteCheckpoint(context.Background(), streams.ReaderRef{Stream: "orders", Name: "billing"}),
			client.Delete(context.Background(), "orders"), client.Close()))
	})
	book.follow("Move to another broker")
	for partition := range 3 {
		name := fmt.Sprint("orders-", partition)
		assert.Equal(t, old.ok("read", name), next.ok("read", name))
	}
	handled += next.ok("read", "orders", "--name", "billing")
	assert.ElementsMatch(t, strings.Split(old.ok("read", "orders"), "\n"), strings.Split(handled, "\n"), "each order is handled once")

	assert.Contains(t, strings.Join(ownStreams(t, vhost), " "), ".orders-0.")
	book.follow("Clean up")
	left := strings.Join(ownStreams(t, vhost), " ")
	assert.NotContains(t, left, ".orders")
	assert.Contains(t, left, "runnel.checkpoint.events.billing.")
	assert.Empty(t, book.sections, "a section is not tested")
}
