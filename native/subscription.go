package native

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/envelope"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

const (
	// deliveryMessages keeps a delivery in the processor's cache.
	deliveryMessages = 512
	// defaultPrefetch matters only for small chunks; bytes limit the others.
	defaultPrefetch = 2048
	maxPrefetch     = 1<<15 - 1
)

type subscription struct {
	config  transport.SubscriptionConfig
	conn    *conn
	id      uint8
	release func()
	backlog backlog
	// everyChunk also asks for the chunks that hold no messages.
	everyChunk bool

	// lifecycle orders a refetch against the final unsubscribe.
	lifecycle   sync.Mutex
	closed      atomic.Bool
	justStarted atomic.Bool // until Oldest has been asked

	// Used by the goroutine that calls Next.
	decoder chunkDecoder
	current []byte   // the buffer of the decoder's chunk
	spent   [][]byte // buffers that only the last delivery points into
	broken  error
}

// Subscribe opens a link from a node that holds the stream.
func (t *Transport) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	l, err := t.toRead(ctx, config.Owner, config.Stream)
	if err != nil {
		return nil, err
	}
	s, err := l.Conn.subscribe(ctx, config, config.Observer != nil && len(config.Filters) == 0)
	if err != nil {
		l.Release()
		return nil, err
	}
	s.release = l.Release
	return s, nil
}

func (c *conn) subscribe(ctx context.Context, config transport.SubscriptionConfig, everyChunk bool) (*subscription, error) {
	if len(config.Filters) > 0 {
		if err := c.require("filtering", wire.Publish, 2); err != nil {
			return nil, err
		}
	}
	s := &subscription{config: config, conn: c, release: func() {}, everyChunk: everyChunk}
	s.decoder.stream = config.Stream
	if config.From.Kind == transport.AtOffset {
		s.decoder.skipBelow = config.From.Offset
	}
	s.backlog = backlog{
		maxChunks: min(cmp.Or(config.Prefetch, defaultPrefetch), maxPrefetch),
		maxBytes:  cmp.Or(config.BufferBytes, transport.DefaultBufferBytes),
		arrived:   wake.NewSignal(),
		gaps:      newGapFinder(config),
	}
	var err error
	if s.id, err = c.attach(&c.readers, s); err != nil {
		return nil, err
	}
	if err := s.start(ctx, config.From); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// start subscribes with one credit. With more, the broker would send nothing
// while it has half that many or fewer, and the window could not shrink.
func (s *subscription) start(ctx context.Context, from transport.Position) error {
	request := wire.NewRequest(wire.Subscribe).Uint8(s.id).Text(s.config.Stream)
	switch from.Kind {
	case transport.AtNext:
		request = request.Uint16(wire.OffsetNext)
	case transport.AtFirst:
		request = request.Uint16(wire.OffsetFirst)
	case transport.AtLast:
		request = request.Uint16(wire.OffsetLast)
	case transport.AtOffset:
		request = request.Uint16(wire.OffsetAbsolute).Uint64(from.Offset)
	case transport.AtTime:
		request = request.Uint16(wire.OffsetTimestamp).Uint64(uint64(from.Time.UnixMilli()))
	}
	properties := map[string]string{}
	for i, value := range s.config.Filters {
		properties["filter."+strconv.Itoa(i)] = value
		properties["match-unfiltered"] = strconv.FormatBool(s.config.MatchUnfiltered)
	}
	if s.everyChunk {
		properties["chunk_selector"] = "all"
	}
	s.justStarted.Store(true)
	s.backlog.restart()
	return needs("read", s.config.Stream, s.conn.ask(ctx, request.Uint16(1).Properties(properties), nil))
}

func (s *subscription) Next(ctx context.Context, d *transport.Delivery) error {
	if d.Reuse {
		s.backlog.recycle(s.spent)
	}
	clear(s.spent)
	s.spent = s.spent[:0]
	for waited := false; s.broken == nil; {
		if err := ctx.Err(); err != nil {
			return err
		}
		demand := s.backlog.nextDemand()
		if resumes := demand.refetch || demand.credit > 0 && demand.starved && !waited; resumes && s.config.Observer != nil {
			s.config.Observer.Resumed()
		}
		s.sendDemand(demand)
		ready := s.decoder.records.Left() + demand.records
		switch {
		case ready > 0:
			s.fill(d, int(min(ready, deliveryMessages)))
			if len(d.Messages) > 0 {
				return nil
			}
		case demand.err != nil:
			s.broken = demand.err
		default:
			waited = true
			if err := s.backlog.arrived.Wait(ctx); err != nil {
				return err
			}
		}
	}
	return s.broken
}

// fill decodes up to size messages from the chunks that have arrived.
func (s *subscription) fill(d *transport.Delivery, size int) {
	var messages []transport.Message
	switch {
	case !d.Reuse:
		messages = make([]transport.Message, size)
	case cap(d.Messages) < size:
		messages = make([]transport.Message, size, deliveryMessages)
	default:
		messages = d.Messages[:size]
		clear(messages)
	}
	filled := 0
	for s.decoder.begin(); filled < size && !s.decoder.full() && s.broken == nil; {
		if s.decoder.records.Left() == 0 {
			chunk, ok := s.backlog.take()
			if !ok {
				break
			}
			s.decoder.records.Start(chunk.Chunk)
			s.current = chunk.buffer
		}
		var n int
		n, s.broken = s.decoder.decode(messages[filled:])
		if s.config.StoredAt {
			envelope.Stamp(messages[filled:filled+n], time.UnixMilli(s.decoder.records.StoredAt).UTC())
		}
		filled += n
		if s.decoder.records.Left() == 0 {
			s.spent, s.current = append(s.spent, s.current), nil
		}
	}
	d.Messages, d.Expanded = messages[:filled], s.decoder.expanded()
}

// sendDemand sends what the backlog asks for. A failure breaks the link, which
// Next then learns from the backlog.
func (s *subscription) sendDemand(d demand) {
	c := s.conn
	if d.credit > 0 {
		_ = c.write(c.life, wire.NewCommand(wire.Credit).Uint8(s.id).Uint16(uint16(d.credit)).Bytes())
	}
	if d.refetch {
		c.background(func() { s.refetch(d.from) })
	}
}

func (s *subscription) refetch(from uint64) {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if s.closed.Load() {
		return
	}
	c := s.conn
	err := c.ask(c.life, wire.NewRequest(wire.Unsubscribe).Uint8(s.id), nil)
	if err == nil {
		err = s.start(c.life, transport.Position{Kind: transport.AtOffset, Offset: from})
	}
	if err != nil {
		s.fail(err)
	}
}

// Oldest can usually go by the statistics, since a running reader is moved on by
// the same number. But a new one is placed by the files, and retention removes
// those some time before it updates the number.
func (s *subscription) Oldest(ctx context.Context) (uint64, error) {
	if s.justStarted.Load() {
		const everyChunk = true // a segment can start with tracking entries
		chunk, found, _, err := s.conn.probe(ctx, s.config.Stream, transport.Position{Kind: transport.AtFirst}, everyChunk)
		if err != nil || found {
			s.justStarted.Store(err != nil)
			return chunk.First, err
		}
	}
	stats, err := s.conn.stats(ctx, s.config.Stream)
	return uint64(max(stats.First, 0)), err
}

func (s *subscription) streamName() string { return s.config.Stream }

func (s *subscription) fail(cause error) { s.backlog.fail(cause) }

func (s *subscription) Close() error {
	if s.closed.CompareAndSwap(false, true) {
		s.fail(transport.ErrClosed)
		s.conn.background(func() {
			s.lifecycle.Lock()
			defer s.lifecycle.Unlock()
			s.conn.detach(&s.conn.readers, wire.Unsubscribe, s.id)
		})
		s.release()
	}
	return nil
}
