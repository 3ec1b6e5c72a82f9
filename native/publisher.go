package native

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// publisher is up to two of the broker's publishers on one connection: a named
// one, and a plain one for messages without a sequence. Both feed the same
// leader from the same broker process, so their order holds.
type publisher struct {
	transport *Transport
	config    *transport.PublisherConfig
	lease     lease
	close     sync.Once

	// Used by the sending goroutine.
	compressor compress.Compressor
	scratch    []byte
	sent       uint64
	accepted   int         // the largest packed entry so far, unpacked
	drained    wake.Signal // nothing is awaited any more, or the link broke

	changed   wake.Signal
	mu        sync.Mutex
	ids       map[string]uint8 // by the name declared
	awaited   []awaitedConfirm // one for each unconfirmed batch, in order
	confirmed int
	lock      transport.Member // nil until Lock
	err       error
}

// awaitedConfirm is the confirm of a batch's last entry. The log commits in order, so
// it stands for everything that was sent before.
type awaitedConfirm struct {
	publisher uint8
	id        uint64
}

// OpenPublisher opens a link at the stream's leader, if that is in reach. A named
// one needs a replica for Lock.
func (t *Transport) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	topology, err := t.topology(ctx, config.Stream)
	if err != nil {
		return nil, err
	}
	l, err := t.toLeader(ctx, pool.Key{Owner: config.Owner, Publishing: true}, topology, config.Name == "")
	if err != nil {
		return nil, err
	}
	p := &publisher{transport: t, config: &config, lease: l, changed: wake.NewSignal(), drained: wake.NewSignal(), ids: map[string]uint8{}}
	if _, err := p.declared(ctx, config.Name); err != nil {
		p.Close()
		return nil, err
	}
	if l.Conn.node != topology.Leader {
		// An election may have ended meanwhile, and the link would stay on a follower.
		now, err := t.topology(ctx, config.Stream)
		if err == nil && !slices.Contains([]string{"", l.Conn.node, topology.Leader}, now.Leader) {
			p.Close()
			return t.OpenPublisher(ctx, config)
		}
	}
	return p, nil
}

// declared returns the id of the broker's publisher with this name, and
// declares it on first use.
func (p *publisher) declared(ctx context.Context, name string) (uint8, error) {
	c := p.lease.Conn
	p.mu.Lock()
	id, known := p.ids[name]
	err := p.err
	if !known && err == nil {
		id, err = c.attach(&c.publishers, p)
		if err == nil {
			p.ids[name] = id
		}
	}
	p.mu.Unlock()
	if known || err != nil {
		return id, err
	}
	err = c.ask(ctx, wire.NewRequest(wire.DeclarePublisher).Uint8(id).Text(name).Text(p.config.Stream), nil)
	switch {
	case !refused(err, wire.PreconditionFailed):
	case name == "":
		err = errDiskAlarm
	default: // or an earlier one of the name is still closing
		err = fmt.Errorf("%w: the broker takes no new publisher, as during a disk alarm", transport.ErrUnavailable)
	}
	return id, needs("write", p.config.Stream, err)
}

// NewBatch leaves room for compression that makes data larger.
func (p *publisher) NewBatch() transport.Batch {
	return &batch{config: p.config, limit: p.lease.Conn.frameMax / 8 * 7}
}

// Fit goes by the frame size.
func (p *publisher) Fit(_ context.Context, bytes int) (int, error) {
	const entryOverhead = 320 // the frame's and the entry's headers, and a filter value
	room := p.lease.Conn.frameMax - entryOverhead
	if p.config.Compression != transport.NoCompression {
		room -= room / 250 // what the codecs add at worst
	}
	return min(bytes, room), nil
}

func (p *publisher) Send(ctx context.Context, sending transport.Batch) error {
	b, c := sending.(*batch), p.lease.Conn
	if err := b.seal(&p.compressor, &p.scratch); err != nil {
		return err
	}
	if len(b.frame) > c.frameMax {
		return fmt.Errorf("%w: a frame of %d bytes is over the broker's stream.frame_max of %d",
			transport.ErrBrokerLimit, len(b.frame), c.frameMax)
	}
	if b.filtered {
		if err := c.require("filtering", wire.Publish, 2); err != nil {
			return err
		}
	}
	name := p.config.Name
	if !b.deduplicated {
		// The ids mean nothing to the broker, so only the last needs one.
		name = ""
		p.sent++
		binary.BigEndian.PutUint64(b.frame[b.lastEntry:], p.sent)
	}
	id, err := p.declared(ctx, name)
	if err != nil {
		return err
	}
	b.frame[publisherIDAt] = id
	p.mu.Lock()
	p.awaited = append(p.awaited, awaitedConfirm{id, b.lastID()})
	p.mu.Unlock()
	if err := c.write(ctx, wire.Frame(b.frame).Bytes()); err != nil || !b.packed || b.unpacked <= p.accepted || !c.limitsEntries {
		return err
	}
	// The broker would refuse this entry alone, and store the later ones. A named
	// producer's next run would then skip its messages.
	p.accepted = b.unpacked
	return p.awaitAll(ctx)
}

// awaitAll waits until all that was sent is confirmed.
func (p *publisher) awaitAll(ctx context.Context) error {
	for {
		p.mu.Lock()
		awaited, err := len(p.awaited), p.err
		p.mu.Unlock()
		if awaited == 0 || err != nil {
			return err
		}
		if err := p.drained.Wait(ctx); err != nil {
			return err
		}
	}
}

// refuse breaks the link over a message that the broker did not store.
func (p *publisher) refuse(code wire.Code) {
	if code == wire.PreconditionFailed { // it has no other reason for this one
		p.fail(fmt.Errorf("%w: a packed entry is over the broker's stream.max_uncompressed_sub_entry_batch_size; "+
			"raise that, or use Bundle", transport.ErrBrokerLimit))
		return
	}
	p.fail(retry.Outage(refusal(code)))
}

func (p *publisher) confirm(publisher uint8, highest uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	settled := 0
	for i, r := range p.awaited {
		if r.publisher == publisher {
			if r.id > highest {
				break
			}
			settled = i + 1
		}
	}
	if settled > 0 && p.err == nil {
		p.awaited = slices.Delete(p.awaited, 0, settled)
		p.confirmed += settled
		p.changed.Notify()
		if len(p.awaited) == 0 {
			p.drained.Notify()
		}
	}
}

func (p *publisher) Confirmed(ctx context.Context) (int, error) {
	for {
		p.mu.Lock()
		batches, err := p.confirmed, p.err
		p.confirmed = 0
		p.mu.Unlock()
		if batches > 0 {
			return batches, nil
		}
		if err == nil {
			err = p.changed.Wait(ctx)
		}
		if err != nil {
			return 0, err
		}
	}
}

func (p *publisher) streamName() string { return p.config.Stream }

func (p *publisher) fail(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.err = cause
		p.changed.Notify()
		p.drained.Notify()
	}
}

func (p *publisher) Close() error {
	p.close.Do(func() {
		p.fail(transport.ErrClosed) // after which ids and lock no longer change
		if p.lock != nil {
			p.lock.Close()
		}
		c := p.lease.Conn
		for _, id := range p.ids {
			c.background(func() { c.detach(&c.publishers, wire.DeletePublisher, id) })
		}
		p.lease.Release()
	})
	return nil
}
