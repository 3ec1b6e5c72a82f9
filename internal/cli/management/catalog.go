package management

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/transport"
)

// leastTag lets a user see the virtual hosts that it has permissions in.
const leastTag = "management"

// Catalog is the streams of one virtual host at one moment.
type Catalog struct {
	api   *Client
	vhost string

	streams map[string]Stream
	// bound has the streams that are bound to each exchange, in routing order. The stream
	// protocol takes any of these for a super stream, and supers are those made as one.
	bound  map[string][]transport.Binding
	supers map[string]bool

	sides []sidename.Side
	// byShortName has the streams and exchanges, under the names that side streams give them.
	byShortName map[string][]string
}

// Catalog lists a virtual host. It asks for no statistics, so nothing in it is stale.
func (c *Client) Catalog(ctx context.Context, vhost string) (*Catalog, error) {
	catalog := &Catalog{
		api: c, vhost: vhost, streams: map[string]Stream{},
		bound: map[string][]transport.Binding{}, supers: map[string]bool{}, byShortName: map[string][]string{},
	}
	// Not in pages, which skip a queue if an earlier one is deleted meanwhile.
	var queues []Stream
	err := catalog.list(ctx, "queues", "name,type,arguments,effective_policy_definition,policy,operator_policy", &queues)
	if errors.Is(err, ErrNotFound) {
		return nil, fmt.Errorf("%w; check the virtual host in the broker's URL, and that this is the management API", err)
	}
	if err != nil {
		return nil, err
	}
	for _, queue := range queues {
		if queue.Type != "stream" {
			continue
		}
		catalog.streams[queue.Name] = queue
		if side, ok := sidename.Parse(queue.Name); ok {
			catalog.sides = append(catalog.sides, side)
		}
	}
	if err := catalog.addBindings(ctx); err != nil {
		return nil, err
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(catalog.streams)), slices.Collect(maps.Keys(catalog.bound))) {
		short := sidename.Shorten(name)
		catalog.byShortName[short] = append(catalog.byShortName[short], name)
	}
	return catalog, nil
}

func (c *Catalog) list(ctx context.Context, kind, columns string, result any) error {
	query := url.Values{"columns": {columns}, "disable_stats": {"true"}}
	return c.api.Get(ctx, Request{Kind: kind, VirtualHost: c.vhost, Query: query, Tag: leastTag}, result)
}

type binding struct {
	Source          string `json:"source"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	Key             string `json:"routing_key"`
	Arguments       any    `json:"arguments"`
}

const unordered = math.MaxInt

// order may be stored as text.
func (b binding) order() int {
	if order, err := strconv.Atoi(fmt.Sprint(field(b.Arguments, "x-stream-partition-order"))); err == nil {
		return order
	}
	return unordered
}

func (c *Catalog) addBindings(ctx context.Context) error {
	var bindings []binding
	if err := c.list(ctx, "bindings", "source,destination,destination_type,routing_key,arguments", &bindings); err != nil {
		return err
	}
	slices.SortStableFunc(bindings, func(a, b binding) int { return cmp.Compare(a.order(), b.order()) })
	for _, b := range bindings {
		if _, isStream := c.streams[b.Destination]; isStream && b.Source != "" && b.DestinationType == "queue" {
			c.bound[b.Source] = append(c.bound[b.Source], transport.Binding{Key: b.Key, Partition: b.Destination})
			if b.order() != unordered {
				c.supers[b.Source] = true
			}
		}
	}
	var exchanges []struct {
		Name      string
		Arguments any
	}
	err := c.list(ctx, "exchanges", "name,arguments", &exchanges)
	for _, exchange := range exchanges {
		if field(exchange.Arguments, "x-super-stream") == true && c.bound[exchange.Name] != nil {
			c.supers[exchange.Name] = true
		}
	}
	return err
}

// AddCounts asks for the statistics of every stream, which is slow on a large broker.
func (c *Catalog) AddCounts(ctx context.Context) error {
	var queues []Stream
	query := url.Values{"columns": {"name,messages,segments,consumers,effective_policy_definition"}}
	err := c.api.Get(ctx, Request{Kind: "queues", VirtualHost: c.vhost, Query: query, Tag: leastTag}, &queues)
	for _, queue := range queues {
		if stream, listed := c.streams[queue.Name]; listed {
			stream.Counts = queue.Counts
			if !stream.KnowsRetention() {
				stream.Definition = queue.Definition
			}
			c.streams[queue.Name] = stream
		}
	}
	return err
}

// AddRetention is AddCounts, if the broker has not told a stream's retention without.
func (c *Catalog) AddRetention(ctx context.Context, name string) error {
	if slices.ContainsFunc(c.Partitions(name), func(partition string) bool { return !c.streams[partition].KnowsRetention() }) {
		return c.AddCounts(ctx)
	}
	return nil
}

// Names returns the super streams and the streams, sorted. It includes partitions, and
// leaves out Runnel's own streams.
func (c *Catalog) Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.streams)), maps.Keys(c.supers))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), sidename.IsOwn)
}

// Whole is Names without the partitions of super streams.
func (c *Catalog) Whole() []string {
	isPartition := map[string]bool{}
	for name := range c.supers {
		for _, b := range c.Bindings(name) {
			isPartition[b.Partition] = true
		}
	}
	return slices.DeleteFunc(c.Names(), func(name string) bool { return isPartition[name] })
}

// HasSideStreams reports whether any named reader or producer has left one.
func (c *Catalog) HasSideStreams() bool { return len(c.sides) > 0 }

// Stream describes a plain stream or a partition.
func (c *Catalog) Stream(name string) (Stream, bool) {
	stream, listed := c.streams[name]
	return stream, listed
}

// Bindings returns those of a super stream in routing order, or nil for any other name.
// As everywhere, a stream hides a super stream of the same name.
func (c *Catalog) Bindings(name string) []transport.Binding {
	if _, isStream := c.streams[name]; isStream || !c.supers[name] {
		return nil
	}
	return c.bound[name]
}

// Partitions returns the streams behind a name: the name alone for a plain stream,
// and nil if there is none.
func (c *Catalog) Partitions(name string) []string {
	if _, isStream := c.streams[name]; isStream {
		return []string{name}
	}
	if c.bound[name] == nil {
		return nil
	}
	return superstream.Distinct(superstream.Layout{Bindings: c.bound[name]}.Partitions())
}

// SuperStreamsOf returns the super streams that a stream is a partition of, sorted.
func (c *Catalog) SuperStreamsOf(stream string) (names []string) {
	for name := range c.supers {
		if slices.ContainsFunc(c.bound[name], func(b transport.Binding) bool { return b.Partition == stream }) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
