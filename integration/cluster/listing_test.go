package cluster_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
)

// A queue is the broker's own account of a stream or lock.
type queue struct {
	Name, Leader    string
	Members, Online []string
	Messages        int
	// Arguments are triples of name, type and value.
	Arguments [][3]any
}

func listQueues(t *testing.T, node *testbroker.Node) map[string]queue {
	t.Helper()
	output, err := node.Ctl(within(t), "list_queues", "--formatter=json", "name", "leader", "members", "online", "messages", "arguments")
	require.NoError(t, err)
	var rows []queue
	// A queue that is starting or going has "" in place of its lists.
	if err := json.Unmarshal([]byte(output), &rows); !errors.As(err, new(*json.UnmarshalTypeError)) {
		require.NoError(t, err, output)
	}
	require.NotEmpty(t, rows, output)
	queues := map[string]queue{}
	for _, q := range rows {
		queues[q.Name] = q
	}
	return queues
}

func (q queue) argument(name string) any {
	for _, argument := range q.Arguments {
		if argument[0] == name {
			return argument[2]
		}
	}
	return nil
}

// awaitReplicas waits until the named queues, or else all, run on all of their
// members. Only then is it safe to stop another node.
func awaitReplicas(t *testing.T, node *testbroker.Node, names ...string) (queues map[string]queue) {
	t.Helper()
	await(t, func() error {
		queues = listQueues(t, node)
		for _, q := range queues {
			wanted := len(names) == 0 || slices.Contains(names, q.Name)
			if wanted && (len(q.Online) == 0 || len(q.Online) < len(q.Members)) {
				return fmt.Errorf("%s runs on %v of %v", q.Name, q.Online, q.Members)
			}
		}
		return nil
	})
	return queues
}

// linkNodes returns the nodes to which a stream's native "publishers" or
// "consumers" are connected, of which there must be some.
func linkNodes(t *testing.T, node *testbroker.Node, kind, stream string) []string {
	t.Helper()
	output, err := node.Ctl(within(t), "list_stream_"+kind, "--no-table-headers", "--formatter=table", "stream", "connection_pid")
	require.NoError(t, err)
	var nodes []string
	for line := range strings.Lines(output) {
		// A process prints as <NODE.1.2.3>.
		if pid, found := strings.CutPrefix(line, stream+"\t<"); found {
			name, _, _ := strings.Cut(pid, ".")
			nodes = append(nodes, name)
		}
	}
	require.NotEmpty(t, nodes, output)
	return nodes
}

// eval runs Erlang on a node.
func eval(t *testing.T, node *testbroker.Node, format string, args ...any) {
	t.Helper()
	_, err := node.Ctl(within(t), "eval", fmt.Sprintf(format, args...))
	require.NoError(t, err)
}

// outside returns the first node that has none of these names.
func (c cluster) outside(t *testing.T, names ...string) *testbroker.Node {
	t.Helper()
	i := slices.IndexFunc(c.Nodes, func(node *testbroker.Node) bool { return !slices.Contains(names, node.Name) })
	require.GreaterOrEqual(t, i, 0, "every node is among %v", names)
	return c.Nodes[i]
}
