package native

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

const (
	// balancerTries is how often a dialled address is tried for the right node.
	balancerTries = 10
	// advertisedTimeout is short because an advertised address is only a guess.
	advertisedTimeout = 2 * time.Second
	// nodeRetryDelay is how long a node that could not be dialled is not dialled again.
	nodeRetryDelay = 30 * time.Second
)

type lease = pool.Lease[*conn]

func anyNode(*conn) bool { return true }

// control leases the transport's own connection, to whichever node answers.
func (t *Transport) control(ctx context.Context) (lease, error) {
	return t.conns.Acquire(ctx, pool.Key{}, anyNode, t.dialAny)
}

// ask makes one request that any node can serve.
func (t *Transport) ask(ctx context.Context, request wire.Frame, read func(*wire.Fields)) error {
	l, err := t.control(ctx)
	if err != nil {
		return err
	}
	defer l.Release()
	return l.Conn.ask(ctx, request, read)
}

func (t *Transport) topology(ctx context.Context, stream string) (wire.Topology, error) {
	l, err := t.control(ctx)
	if err != nil {
		return wire.Topology{}, err
	}
	defer l.Release()
	reply, err := l.Conn.call(ctx, wire.NewRequest(wire.Metadata).Texts(stream))
	if err != nil {
		return wire.Topology{}, err
	}
	topology := reply.Topology()
	if err := reply.Err(); err != nil {
		return topology, l.Conn.lost(err)
	}
	if topology.Code != wire.OK {
		return topology, needs(toLookUp, stream, refusal(topology.Code))
	}
	return topology, nil
}

// toLeader leases a connection to the stream's leader if it can. Otherwise a replica
// will do or, with orAny, any node at all.
//
// The broker names no leader during an election, and also while the leader's node is
// drained, though that still leads. Only a try on another node tells them apart.
func (t *Transport) toLeader(ctx context.Context, key pool.Key, topology wire.Topology, orAny bool) (lease, error) {
	if topology.Leader != "" {
		if l, err := t.toOneOf(ctx, key, []string{topology.Leader}, true); !errors.Is(err, transport.ErrUnreachable) {
			return l, err
		}
	}
	if orAny {
		return t.conns.Acquire(ctx, key, anyNode, t.dialAny)
	}
	return t.toReplica(ctx, key, topology)
}

// toReplica leases a connection to a node that holds the stream. If all of those are
// down or drained it takes any node, since a drained one keeps its connections.
func (t *Transport) toReplica(ctx context.Context, key pool.Key, topology wire.Topology) (lease, error) {
	nodes := topology.Replicas
	if topology.Leader != "" {
		nodes = append(nodes, topology.Leader)
	}
	if len(nodes) == 0 {
		return t.conns.Acquire(ctx, key, anyNode, t.dialAny)
	}
	return t.toOneOf(ctx, key, nodes, false)
}

// toRead leases one of owner's connections that can read stream.
func (t *Transport) toRead(ctx context.Context, owner, stream string) (lease, error) {
	topology, err := t.topology(ctx, stream)
	if err != nil {
		return lease{}, err
	}
	return t.toReplica(ctx, pool.Key{Owner: owner}, topology)
}

// toOneOf leases a connection to one of nodes. If there is a fallback, nodes
// that were searched for in vain are not searched for again so soon.
func (t *Transport) toOneOf(ctx context.Context, key pool.Key, nodes []string, hasFallback bool) (lease, error) {
	suits := func(c *conn) bool { return slices.Contains(nodes, c.node) }
	return t.conns.Acquire(ctx, key, suits, func(ctx context.Context) (*conn, error) {
		if hasFallback && t.failedRecently(t.unreachable, nodes[0]) {
			return nil, transport.ErrUnreachable
		}
		c, err := t.search(ctx, nodes)
		if hasFallback && errors.Is(err, errWrongNode) && ctx.Err() == nil {
			t.recordFailure(t.unreachable, nodes[0])
			t.seeds[0].Options.Logger.Info("runnel: the leader is out of reach, so another node is used", "error", err)
		}
		return c, err
	})
}

var errWrongNode = errors.New("no address leads to a node that holds the stream")

// search dials until it lands on one of nodes. A dialled address that is known
// to lead there comes first, so Docker and port forwards never need the
// advertised one. Then come the advertised addresses, and then the dialled ones
// over again, in case a load balancer is behind them.
func (t *Transport) search(ctx context.Context, nodes []string) (*conn, error) {
	var failure error
	answered := false
	ifWanted := func(c *conn, err error) *conn {
		if err != nil {
			failure = err
			return nil
		}
		answered = true
		if !slices.Contains(nodes, c.node) {
			c.Close()
			return nil
		}
		return c
	}

	if seed, known := t.seedTo(nodes); known {
		if c := ifWanted(t.dialSeed(ctx, seed)); c != nil {
			return c, nil
		}
		if failure != nil && (!errors.Is(failure, transport.ErrUnreachable) || len(t.seeds) == 1) {
			return nil, failure
		}
	}
	for _, node := range nodes {
		if t.failedRecently(t.badAdvertised, node) {
			continue
		}
		if c := ifWanted(connect(ctx, t.advertised(node))); c != nil {
			return c, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		t.recordFailure(t.badAdvertised, node)
	}
	dead := make([]bool, len(t.seeds))
	for try := range max(balancerTries, len(t.seeds)) {
		if seed := try % len(t.seeds); !dead[seed] {
			c, err := t.dialSeed(ctx, seed)
			if c := ifWanted(c, err); c != nil {
				return c, nil
			}
			dead[seed] = err != nil
		}
	}
	if !answered {
		return nil, failure
	}
	return nil, fmt.Errorf("%w: %w: dialled %s, and the stream's nodes advertise %q; list those nodes in the URL, "+
		"or set stream.advertised_host and stream.advertised_port to addresses that this client can reach",
		transport.ErrUnreachable, errWrongNode, t.seeds[0].Address(), nodes)
}

// advertised returns the endpoint at a node's own address, with the login of
// the first URL.
func (t *Transport) advertised(node string) endpoint.Endpoint {
	e := t.seeds[0]
	host, port, _ := net.SplitHostPort(node) // made by JoinHostPort
	e.Host = host
	e.Port, _ = strconv.Atoi(port)
	e.Options.DialTimeout = min(e.Options.DialTimeout, advertisedTimeout)
	return e
}

// dialAny tries each seed once, from the one that answered last.
func (t *Transport) dialAny(ctx context.Context) (c *conn, err error) {
	t.mu.Lock()
	start := t.lastSeed
	t.mu.Unlock()
	for i := range t.seeds {
		c, err = t.dialSeed(ctx, (start+i)%len(t.seeds))
		if !errors.Is(err, transport.ErrUnreachable) {
			break
		}
	}
	return c, err
}

func (t *Transport) dialSeed(ctx context.Context, seed int) (*conn, error) {
	c, err := connect(ctx, t.seeds[seed])
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lastSeed, t.seedOf[c.node] = seed, seed
		delete(t.unreachable, c.node)
	}
	return c, err
}

func (t *Transport) seedTo(nodes []string) (seed int, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, node := range nodes {
		if seed, known = t.seedOf[node]; known {
			break
		}
	}
	return seed, known
}

func (t *Transport) recordFailure(failures map[string]time.Time, node string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	failures[node] = time.Now()
}

func (t *Transport) failedRecently(failures map[string]time.Time, node string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(failures[node]) < nodeRetryDelay
}
