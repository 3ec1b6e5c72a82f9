package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/streams"
)

// partitionsOfKey returns where a key's messages can be, or nil for a plain stream. A reader
// cannot know whether they were routed by hash or by binding, so there may be two.
func (a *app) partitionsOfKey(ctx context.Context, client *streams.Client, stream, key string) ([]string, error) {
	t, layout := client.Transport(), a.bindings.layout(stream)
	bound, err := t.Partitions(ctx, stream)
	if err != nil || bound[0] == stream {
		return nil, err
	}
	all := superstream.Distinct(bound)
	hashed, _ := superstream.ByHash(bound).Pick(ctx, key) // cannot fail
	chosen := []string{all[hashed]}
	if named := stream + "-" + key; slices.Contains(all, named) {
		chosen = append(chosen, named)
	} else if superstream.HasKeys(ctx, t, stream, bound, layout) {
		var routed int
		picker, err := superstream.ByKey(ctx, t, stream, bound, layout)
		if err == nil {
			routed, err = picker.Pick(ctx, key)
		}
		switch {
		case err == nil:
			chosen = append(chosen, all[routed])
		case errors.Is(err, streams.ErrAccessDenied): // asking for a route needs the write permission
			return all, nil
		case !errors.Is(err, streams.ErrInvalidMessage): // or else the key has no binding
			return nil, err
		}
	}
	return slices.Compact(chosen), nil
}

// keySelector picks the messages of one key.
type keySelector struct {
	key string
	// starts has the first message to pick in each partition, unless it is nil.
	starts  map[string]messageID
	keyless atomic.Uint64
}

type messageID struct {
	offset uint64
	index  int
}

// has goes by the routing key for a message without a key, as another client's is.
func (s *keySelector) has(m *streams.Message) bool {
	return cmp.Or(m.Key, m.RoutingKey()) == s.key
}

// pick filters a batch in place.
func (s *keySelector) pick(batch []*streams.Message) []*streams.Message {
	return slices.DeleteFunc(batch, func(m *streams.Message) bool {
		if m.Key == "" && m.RoutingKey() == "" {
			s.keyless.Add(1)
		}
		start := s.starts[m.Stream]
		return !s.has(m) || cmp.Or(cmp.Compare(m.Offset, start.offset), cmp.Compare(m.Index, start.index)) < 0
	})
}

// findTail sets starts to the last n messages of the key in each partition, for n above 0.
// That takes a pass of its own, as the library's Tail counts the messages of all keys.
func (s *keySelector) findTail(ctx context.Context, client *streams.Client, stream string, config streams.ReaderConfig, n uint) error {
	config.From, config.Until = streams.First(), streams.End()
	reader, err := client.NewReader(ctx, stream, config)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	latest := map[string][]messageID{}
	err = reader.Run(ctx, func(_ context.Context, m *streams.Message) error {
		if s.has(m) {
			mu.Lock()
			defer mu.Unlock()
			ids := append(latest[m.Stream], messageID{m.Offset, m.Index})
			latest[m.Stream] = ids[uint(len(ids))-min(uint(len(ids)), n):]
		}
		return nil
	})
	s.starts = map[string]messageID{}
	for partition, ids := range latest {
		s.starts[partition] = ids[0]
	}
	return cmp.Or(err, reader.Close())
}

// narrowToKey returns the stream to read for --key, and makes the options fit that.
func (a *app) narrowToKey(ctx context.Context, client *streams.Client, stream string, o *readOptions) (string, error) {
	c := &o.config
	partitions, err := a.partitionsOfKey(ctx, client, stream, o.keys.key)
	if err != nil {
		return "", fmt.Errorf("read %q: %w", stream, err)
	}
	// Offsets have a meaning in one partition. A group is that of the whole super stream.
	if c.Partitions = partitions; len(partitions) == 1 && !c.SingleActive {
		stream, c.Partitions = partitions[0], nil
	}
	if o.tail == 0 {
		return stream, nil
	}
	if err := o.keys.findTail(ctx, client, stream, *c, o.tail); err != nil {
		return "", err
	}
	c.From = streams.First()
	if start, found := o.keys.starts[stream]; found {
		c.From = streams.Offset(start.offset)
	}
	return stream, nil
}
