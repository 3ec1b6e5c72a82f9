package amqp

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	defaultPrefetch = 5000
	// initialPrefetch is the window until the size of the messages is known.
	initialPrefetch = 16
	// idleAckDelay keeps the last deliveries of a quiet stream from running into the
	// broker's consumer timeout.
	idleAckDelay = time.Second
)

// subscription reads through one consumer at a time. Prefetch counts messages
// and is fixed for a consumer, so to keep to a limit in bytes it replaces the
// consumer when the window proves much too small or too large. It does the same when the
// broker has given up on one whose caller was not reading.
type subscription struct {
	config    transport.SubscriptionConfig
	lease     lease
	maxWindow int
	maxBytes  int

	life    context.Context // its cause is what broke the link
	end     context.CancelCauseFunc
	arrived wake.Signal
	taken   wake.Signal
	next    uint64 // the offset after the last arrival; only runConsumers uses it

	mu       sync.Mutex
	queue    []transport.Message
	bytes    int // in queue
	consumer consumer
}

// consumer has a channel to itself, so its delivery tags count its messages.
type consumer struct {
	channel    *channel
	deliveries <-chan amqp091.Delivery
	window     int
	received   int
	acked      int
	outgrown   bool // a larger window is on its way, whatever the caller does
}

// consume starts a consumer with config.Prefetch as its window.
func (ch *channel) consume(tag string, config transport.SubscriptionConfig) (<-chan amqp091.Delivery, error) {
	arguments := amqp091.Table{}
	switch from := config.From; from.Kind {
	case transport.AtNext:
		arguments[offsetHeader] = "next"
	case transport.AtFirst:
		arguments[offsetHeader] = "first"
	case transport.AtLast:
		arguments[offsetHeader] = "last"
	case transport.AtOffset:
		arguments[offsetHeader] = int64(from.Offset)
	case transport.AtTime:
		arguments[offsetHeader] = from.Time
	}
	if len(config.Filters) > 0 {
		values := make([]any, len(config.Filters))
		for i, value := range config.Filters {
			values[i] = value
		}
		arguments["x-stream-filter"], arguments["x-stream-match-unfiltered"] = values, config.MatchUnfiltered
	}
	if err := ch.Qos(config.Prefetch, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(config.Stream, tag, false, false, false, false, arguments)
	if err == nil {
		ch.consumer = tag
	}
	return deliveries, err
}

// Subscribe opens a link from a node that holds the stream.
func (t *Transport) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	s := &subscription{
		config:    config,
		maxWindow: min(cmp.Or(config.Prefetch, defaultPrefetch), math.MaxUint16),
		maxBytes:  cmp.Or(config.BufferBytes, transport.DefaultBufferBytes) * 2 / 3, // the library queues some too
		arrived:   wake.NewSignal(),
		taken:     wake.NewSignal(),
	}
	if config.From.Kind == transport.AtOffset {
		s.next = config.From.Offset
	}
	var err error
	s.lease, err = t.toReplica(ctx, config.Owner, func(c *conn) error {
		return s.start(ctx, c, config.From, min(initialPrefetch, s.maxWindow))
	})
	if err != nil {
		return nil, t.orMissing(ctx, config.Stream, err)
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	if err := s.lease.Conn.background(func() { s.end(asReadError(s.runConsumers())) }); err != nil {
		s.Close()
		return nil, asReadError(err)
	}
	return s, nil
}

func (s *subscription) start(ctx context.Context, c *conn, from transport.Position, window int) error {
	config := s.config
	config.From, config.Prefetch = from, window
	var deliveries <-chan amqp091.Delivery
	ch, err := c.open(ctx, func(ch *channel) (err error) {
		deliveries, err = ch.consume("reader", config)
		return err
	})
	if err == nil {
		s.mu.Lock()
		s.consumer = consumer{channel: ch, deliveries: deliveries, window: window}
		s.mu.Unlock()
	}
	return err
}

// runConsumers runs one consumer after another until the link breaks.
func (s *subscription) runConsumers() error {
	for {
		ch := s.consumer.channel // only this goroutine replaces it
		stop := context.AfterFunc(s.life, ch.release)
		window, err := s.receive()
		stop()
		ch.release()
		room := s.maxBytes / 2
		if errors.Is(err, errAckTimeout) { // the caller is not reading, so wait until it is
			window, room = s.consumer.window, 0
		} else if err != nil {
			return err
		}
		for range s.consumer.deliveries { // fetched again by the next consumer
			continue
		}
		heldBack := s.held() > room
		for s.held() > room {
			select {
			case <-s.taken:
			case <-s.life.Done():
				return s.life.Err()
			case <-ch.conn.life.Done(): // whose Close waits for this goroutine
				return ch.conn.Err()
			}
		}
		if err := s.start(s.life, ch.conn, transport.Position{Kind: transport.AtOffset, Offset: s.next}, window); err != nil {
			return err
		}
		switch observer := s.config.Observer; {
		case observer == nil:
		case heldBack:
			observer.Resumed()
		default:
			observer.Restarted(s.next)
		}
	}
}

// receive queues deliveries until another window is due.
func (s *subscription) receive() (window int, err error) {
	typical := 0 // the size of the largest recent message
	for d := range s.consumer.deliveries {
		m := fromDelivery(s.config.Stream, &d)
		if m.Offset > s.next && s.config.Observer != nil {
			s.config.Observer.Gap(transport.Gap{From: s.next, To: m.Offset})
		}
		s.next = m.Offset + 1
		size := memorySize(&m)
		typical = max(size, typical-typical/16)
		fitting := min(max(s.maxBytes/2/typical, 1), s.maxWindow)
		s.mu.Lock()
		s.queue = append(s.queue, m)
		s.bytes += size
		c := &s.consumer
		c.received++
		c.outgrown = c.received >= c.window && fitting >= min(4*c.window, s.maxWindow) && fitting > c.window
		replace := c.outgrown || s.bytes >= s.maxBytes && (fitting < c.window || c.received-c.acked > c.window)
		s.mu.Unlock()
		s.arrived.Notify()
		if replace {
			return fitting, nil
		}
	}
	return 0, s.consumer.channel.ended()
}

func (s *subscription) held() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}

func (s *subscription) Next(ctx context.Context, d *transport.Delivery) error {
	var idle <-chan time.Time
	if s.acknowledge(false) {
		timer := time.NewTimer(idleAckDelay)
		defer timer.Stop()
		idle = timer.C
	}
	for ctx.Err() == nil {
		broken := s.life.Err() != nil
		if s.take(d) {
			return nil
		}
		if broken {
			return context.Cause(s.life)
		}
		select {
		case <-s.arrived:
		case <-idle:
			s.acknowledge(true)
		case <-s.life.Done():
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// ackSize is how many messages a delivery holds at most, and one acknowledgement
// covers at least.
func (c consumer) ackSize() int { return max(c.window/4, 1) }

// acknowledge returns credit for the messages taken, if they are enough, and
// reports whether some are still owed.
func (s *subscription) acknowledge(always bool) (owed bool) {
	s.mu.Lock()
	c := s.consumer
	taken := c.received - len(s.queue)
	due := taken-c.acked >= c.ackSize() || always && taken > c.acked
	if due {
		s.consumer.acked = taken
	}
	s.mu.Unlock()
	if due {
		if c.received-c.acked >= c.window && !c.outgrown && s.config.Observer != nil {
			s.config.Observer.Resumed()
		}
		// A failure also ends the deliveries.
		_ = c.channel.write(func() error { return c.channel.Ack(uint64(taken), true) })
	}
	return !due && taken > c.acked
}

func (s *subscription) take(d *transport.Delivery) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := min(len(s.queue), s.consumer.ackSize())
	if n == 0 {
		return false
	}
	if !d.Reuse {
		d.Messages = nil
	}
	d.Messages = append(d.Messages[:0], s.queue[:n]...)
	for i := range n {
		s.bytes -= memorySize(&s.queue[i])
	}
	kept := copy(s.queue, s.queue[n:])
	clear(s.queue[kept:])
	s.queue = s.queue[:kept]
	s.taken.Notify()
	return true
}

// Oldest cannot see entries that are not messages, so it errs on the high side.
func (s *subscription) Oldest(ctx context.Context) (uint64, error) {
	var first *amqp091.Delivery
	err := s.lease.Conn.probe(ctx, s.config.Stream, func(p probe) (err error) {
		first, err = p.firstAt(atFirst)
		return err
	})
	if err != nil {
		return 0, err
	}
	if first == nil {
		return 0, errNoReplica
	}
	return offsetOf(first), nil
}

func (s *subscription) Close() error {
	s.end(transport.ErrClosed)
	s.lease.Release()
	return nil
}
