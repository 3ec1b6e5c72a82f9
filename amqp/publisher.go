package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// messagesInFlight is how many may be unconfirmed. The broker takes no more than that
// from a channel anyway, and slows down when many more are waiting.
const messagesInFlight = 400

var (
	errReturned = fmt.Errorf("%w: the broker found no stream for a message", transport.ErrUnavailable)
	errNacked   = fmt.Errorf("%w: the broker could not store a message", transport.ErrUnavailable)
)

type publisher struct {
	stream  string
	lease   lease
	channel *channel
	lock    *lock // nil without a name

	life      context.Context // its cause is what broke the link
	end       context.CancelCauseFunc
	awaited   chan []*amqp091.DeferredConfirmation // one for each unconfirmed batch
	confirmed atomic.Int64
	inFlight  atomic.Int64 // batches that are sent, or being sent, and not confirmed
	changed   wake.Signal

	unconfirmed atomic.Int64 // messages that are sent
	freed       wake.Signal
}

// OpenPublisher opens a channel in confirm mode. With a name it first waits for
// the name's lock, on that same channel: the broker then frees the lock only
// after the last of the channel's messages has gone to the stream.
func (t *Transport) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	if config.Compression != transport.NoCompression {
		return nil, fmt.Errorf("%w: Compression needs Bundle, or the stream protocol", errors.ErrUnsupported)
	}
	if err := t.findStream(ctx, config.Stream); err != nil {
		return nil, err
	}
	l, err := t.toAny(ctx, pool.Key{Owner: config.Owner, Publishing: true})
	if err != nil {
		return nil, err
	}
	var (
		name    *lock
		returns <-chan amqp091.Return
	)
	ch, err := l.Conn.open(ctx, func(ch *channel) (err error) {
		if config.Name != "" {
			defer waiting.ForName(ctx, config.Name).End()
			// Not verified, since its acknowledgements can be stuck behind messages.
			if name, err = t.queueForLock(ch, sidename.For("producer-lock", config.Stream, config.Name), false); err != nil {
				return err
			}
			if err := name.await(ctx); err != nil {
				return classified{err}
			}
		}
		returns = ch.NotifyReturn(make(chan amqp091.Return, 1))
		return ch.Confirm(false)
	})
	if err != nil {
		l.Release()
		if config.Name != "" && ctx.Err() != nil {
			err = fmt.Errorf("waiting for the lock of producer %q, which another may hold: %w", config.Name, err)
		}
		return nil, err
	}
	p := &publisher{
		stream:  config.Stream,
		lease:   l,
		channel: ch,
		lock:    name,
		awaited: make(chan []*amqp091.DeferredConfirmation, messagesInFlight),
		changed: wake.NewSignal(),
		freed:   wake.NewSignal(),
	}
	p.life, p.end = context.WithCancelCause(context.Background())
	err = l.Conn.background(func() {
		err := p.collect(returns)
		if config.Name != "" && errors.Is(err, errReturned) {
			// Later messages may be in a new stream of that name, and then the last
			// stored sequence would make this one look stored too.
			err = transport.ErrStreamNotFound
		}
		p.end(err)
		for range returns { // or else the library would stall the connection
			continue
		}
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// collect counts confirmed batches until the link breaks. The broker confirms a
// message that it could not route, but returns it first.
func (p *publisher) collect(returns <-chan amqp091.Return) error {
	var (
		batch    []*amqp091.DeferredConfirmation
		lockLost <-chan struct{}
	)
	if p.lock != nil {
		lockLost = p.lock.life.Done()
	}
	for {
		awaited, next := p.awaited, (<-chan struct{})(nil)
		if len(batch) > 0 {
			awaited, next = nil, batch[0].Done()
		}
		select {
		case batch = <-awaited:
		case <-next:
			if !batch[0].Acked() {
				return p.channel.unlessClosed(errNacked)
			}
			for len(batch) > 0 && batch[0].Acked() {
				batch = batch[1:]
				p.unconfirmed.Add(-1)
			}
			p.freed.Notify()
			if len(returns) > 0 {
				return errReturned
			}
			if len(batch) == 0 {
				p.inFlight.Add(-1)
				p.confirmed.Add(1)
				p.changed.Notify()
			}
		case <-returns:
			return p.channel.unlessClosed(errReturned)
		case <-lockLost:
			return context.Cause(p.lock.life)
		}
	}
}

// unlessClosed tells a real nack or return from what the library makes of a
// closed channel.
func (ch *channel) unlessClosed(err error) error {
	if ch.IsClosed() {
		return ch.ended()
	}
	return err
}

// Ping makes a round trip on the channel that holds the lock, with a setting that
// the channel has already.
func (p *publisher) Ping(ctx context.Context) error {
	answer := make(chan error, 1)
	err := p.lease.Conn.background(func() {
		answer <- p.channel.translate(p.channel.write(func() error { return p.channel.Qos(lockPrefetch, 0, false) }))
	})
	if err != nil {
		return err
	}
	select {
	case err := <-answer:
		return cmp.Or(context.Cause(p.life), err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *publisher) NewBatch() transport.Batch { return &batch{room: p.lease.Conn.propertyRoom()} }

func (p *publisher) Send(ctx context.Context, sending transport.Batch) error {
	p.inFlight.Add(1) // before the check, so that Close sees it or is seen
	if err := cmp.Or(ctx.Err(), context.Cause(p.life)); err != nil {
		return err
	}
	entries, c := sending.(*batch).entries, p.lease.Conn
	if err := c.checkFrame(sending.(*batch)); err != nil {
		return err
	}
	confirmations := make([]*amqp091.DeferredConfirmation, len(entries))
	publish := func() (err error) {
		const mandatory = true
		for i := 0; i < len(entries) && err == nil; i++ {
			confirmations[i], err = p.channel.PublishWithDeferredConfirm("", p.stream, mandatory, false, entries[i].publishing)
		}
		return err
	}
	done := c.endpoint.GuardWrite(ctx, c.fail)
	err := p.channel.write(func() error { return c.socket.coalesce(publish) })
	done()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return p.channel.translate(err)
	}
	p.unconfirmed.Add(int64(len(entries)))
	p.awaited <- confirmations // it has room, as each batch has a message
	for p.unconfirmed.Load() >= messagesInFlight {
		select {
		case <-p.freed:
		case <-p.life.Done():
			return context.Cause(p.life)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (p *publisher) Confirmed(ctx context.Context) (int, error) {
	for {
		broken := p.life.Err() != nil
		batches := p.confirmed.Swap(0)
		if batches > 0 {
			return int(batches), nil
		}
		if broken {
			return 0, context.Cause(p.life)
		}
		select {
		case <-p.changed:
		case <-p.life.Done():
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (p *publisher) Close() error {
	p.end(transport.ErrClosed)
	if p.lock != nil && p.inFlight.Load() == 0 { // or else only closing the channel may free it
		p.lock.giveUp()
	}
	p.channel.release()
	p.lease.Release()
	return nil
}
