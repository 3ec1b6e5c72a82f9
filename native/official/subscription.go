package official

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// The vendor's client counts its read-ahead in chunks, whatever their size.
	usualChunkBytes = 1 << 20
	maxCredits      = 100
	// A delivery is full at either of these.
	deliveryBytes    = 1 << 20
	deliveryMessages = 2048
)

// subscription turns the vendor's calls of a handler into deliveries.
type subscription struct {
	*session
	stream    string
	next      uint64 // the start, and then the offset after the last arrival
	observer  transport.LinkObserver
	maxBytes  int
	maxChunks int
	decoder   amqp10.Decoder
	prober    *Transport // until Oldest has had its first answer

	filled, emptied wake.Signal

	mu            sync.Mutex
	messages      []transport.Message
	bytes, chunks int // of messages
	lastChunk     stream.ConsumerContext
}

func newSubscription(s *session, name string, skipBelow uint64, bufferBytes, chunks int) *subscription {
	return &subscription{
		session: s, stream: name, next: skipBelow, maxBytes: min(bufferBytes, deliveryBytes), maxChunks: chunks,
		filled: wake.NewSignal(), emptied: wake.NewSignal(),
	}
}

// Subscribe opens a link on connections of its own, whatever its Owner.
func (t *Transport) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (_ transport.Subscription, err error) {
	s, err := t.open(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	from, skipBelow := config.From, uint64(0)
	if from.Kind == transport.AtOffset {
		// The vendor's client returns no credit for a chunk below the start, and
		// so stalls on a start past the end.
		ids, err := s.stats(ctx, config.Stream)
		if err != nil {
			return nil, err
		}
		skipBelow, from.Offset = from.Offset, min(from.Offset, uint64(max(ids.committed, 0)))
	}
	bufferBytes := cmp.Or(config.BufferBytes, transport.DefaultBufferBytes)
	credits := min(max(bufferBytes/usualChunkBytes, 1), cmp.Or(config.Prefetch, maxCredits), maxCredits)
	options := stream.NewConsumerOptions().SetOffset(offsetOf(from)).SetInitialCredits(int16(credits))
	if len(config.Filters) > 0 {
		options.SetFilter(stream.NewConsumerFilter(config.Filters, config.MatchUnfiltered, func(*amqp.Message) bool { return true }))
	}
	link := newSubscription(s, config.Stream, skipBelow, bufferBytes, cmp.Or(config.Prefetch, deliveryMessages))
	link.prober, link.observer = t, config.Observer
	if err := link.consume(ctx, options); err != nil {
		return nil, err
	}
	return link, nil
}

func offsetOf(at transport.Position) stream.OffsetSpecification {
	var offset stream.OffsetSpecification
	switch at.Kind {
	case transport.AtFirst:
		return offset.First()
	case transport.AtLast:
		return offset.Last()
	case transport.AtOffset:
		return offset.Offset(int64(at.Offset))
	case transport.AtTime:
		return offset.Timestamp(at.Time.UnixMilli())
	}
	return offset.Next()
}

// consume starts the vendor's consumer, and then makes one round trip on its
// connection. That proves that the link did not break before it was watched.
func (l *subscription) consume(ctx context.Context, options *stream.ConsumerOptions) error {
	options.SetClientProvidedName(cmp.Or(l.seed.Options.ConnectionName, options.ClientProvidedName)).
		SetConsumerName("runnel") // the round trip needs a name; nothing is stored under it
	_, err := request(ctx, l.session, func(env *stream.Environment) (nothing, error) {
		consumer, err := env.NewConsumer(l.stream, l.handle, options)
		if err != nil {
			return nothing{}, err
		}
		go l.watch(consumer.NotifyClose())
		if _, err = consumer.QueryOffset(); errors.Is(err, stream.OffsetNotFoundError) {
			err = nil
		}
		return nothing{}, err
	})
	return err
}

func (l *subscription) watch(closed stream.ChannelClose) {
	select {
	case event := <-closed:
		_ = l.lost(errors.New(event.Reason))
	case <-l.life.Done():
	}
}

// handle waits while the delivery is full, which holds back the credit. The
// vendor's client goes on calling it after a close.
func (l *subscription) handle(from stream.ConsumerContext, received *amqp.Message) {
	m := transport.Message{Stream: l.stream, Offset: uint64(from.Consumer.GetOffset())}
	if m.Offset < l.next {
		return
	}
	if m.Offset > l.next && l.observer != nil {
		l.observer.Gap(transport.Gap{From: l.next, To: m.Offset})
	}
	l.next = m.Offset + 1
	convert(&l.decoder, received, &m)
	for l.life.Err() == nil && !l.put(from, &m) {
		_ = l.emptied.Wait(l.life) // the loop sees its error
		if l.observer != nil {
			l.observer.Resumed()
		}
	}
}

// put reports whether there was room. Messages of one chunk have equal contexts.
func (l *subscription) put(chunk stream.ConsumerContext, m *transport.Message) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	startsChunk := chunk != l.lastChunk
	switch {
	case len(l.messages) == 0:
		l.bytes, l.chunks, startsChunk = 0, 0, true
		l.filled.Notify()
	case len(l.messages) >= deliveryMessages, l.bytes >= l.maxBytes, startsChunk && l.chunks >= l.maxChunks:
		return false
	}
	if startsChunk {
		l.lastChunk = chunk
		l.chunks++
	}
	l.messages = append(l.messages, *m)
	l.bytes += len(m.Body)
	return true
}

func (l *subscription) Next(ctx context.Context, d *transport.Delivery) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		broken := context.Cause(l.life)
		filled := !errors.Is(broken, transport.ErrClosed) && l.take(d)
		if filled {
			return nil
		}
		if broken != nil {
			return broken
		}
		select {
		case <-l.filled:
		case <-l.life.Done():
		case <-ctx.Done():
		}
	}
}

func (l *subscription) take(d *transport.Delivery) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := len(l.messages)
	if count == 0 {
		return false
	}
	l.emptied.Notify()
	spare := d.Messages[:0]
	if !d.Reuse {
		spare = make([]transport.Message, 0, count)
	}
	d.Messages, l.messages = l.messages, spare
	return true
}

// Oldest first goes by the files, which placed the new reader: retention removes
// them some time before it updates the statistics. That answer errs on the high
// side, since the vendor's client cannot ask for chunks of tracking entries.
func (l *subscription) Oldest(ctx context.Context) (uint64, error) {
	if l.prober != nil {
		first, found, err := l.prober.Resolve(ctx, l.stream, transport.Position{Kind: transport.AtFirst})
		if err != nil {
			return 0, err
		}
		l.prober = nil
		if found {
			return first, nil
		}
	}
	ids, err := l.stats(ctx, l.stream)
	return uint64(max(ids.first, 0)), err
}
