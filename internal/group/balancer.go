package group

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"hash/crc32"
	"log/slog"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	rosterVersion = 1
	// The roster's stream need hold only the entries that a member has yet to read.
	rosterSegmentBytes = 100_000
	rosterMaxBytes     = 4 * rosterSegmentBytes

	// postInterval merges the changes of many partitions into one status.
	postInterval = 10 * time.Millisecond
	// spread keeps members from all speaking up at the same moment.
	spread = 200 * time.Millisecond
	// idleTime renews a silent subscription, whose wake-up the broker may have lost.
	idleTime = 5 * time.Second
	// refusalPause is the wait after an error that time alone will not mend.
	refusalPause = 10 * time.Second
)

// Balancer evens out the shares of a group's members. It makes nobody active: it
// only has its member leave a partition's election and join it again, in an order
// agreed with the others. So whatever goes wrong here can cost only evenness.
//
// Members agree through the roster, a stream that all of them write and follow.
// After any change one calls the roll, and all answer with their roles. If the
// shares are uneven, one starts a round, which each Seat carries out for its
// partition. A group at rest writes nothing.
type Balancer struct {
	config BalancerConfig
	layout uint32
	dirty  wake.Signal // there may be something to post

	mu     sync.Mutex
	roster roster
	seats  []Seat
	news   news
	heard  chan struct{} // closed and replaced at each entry
}

// BalancerConfig describes one member of a group.
type BalancerConfig struct {
	Transport transport.Transport
	// Stream and Group name the group. Partitions are all those of the stream, in
	// order, also the ones that this member does not read.
	Stream, Group string
	Partitions    []string
	// Member is unique, and owns the subscription to the roster.
	Member string
	Log    *slog.Logger
}

// RosterStream names the stream through which a group's members share its partitions.
func RosterStream(stream, group string) string { return Stream(stream, group) + ".roster" }

// NewBalancer returns a balancer that moves nothing until it runs.
func NewBalancer(config BalancerConfig) *Balancer {
	b := &Balancer{
		config: config, layout: crc32.ChecksumIEEE([]byte(strings.Join(config.Partitions, "\x00"))),
		dirty: wake.NewSignal(), seats: make([]Seat, len(config.Partitions)), heard: make(chan struct{}),
		roster: roster{partitions: len(config.Partitions), members: map[string]status{}, asked: map[string]time.Time{}},
	}
	if spreader, ok := transport.Find[transport.Spreader](config.Transport); ok {
		b.roster.election = spreader.ActivePlace
	}
	for p := range b.seats {
		b.seats[p] = Seat{balancer: b, partition: p, role: absent}
	}
	return b
}

// Seat returns the member's seat in one of the partitions.
func (b *Balancer) Seat(partition string) *Seat {
	return &b.seats[slices.Index(b.config.Partitions, partition)]
}

// Run keeps the member on the roster until ctx ends. With a single partition there
// is nothing to share, and it returns at once.
func (b *Balancer) Run(ctx context.Context) {
	if len(b.seats) < 2 {
		return
	}
	var pace retry.Backoff
	for warned := false; pace.Wait(ctx) == nil; {
		began := time.Now()
		err := b.attend(ctx)
		if time.Since(began) > idleTime {
			pace = retry.Backoff{}
		}
		// A stream that was only just declared may not be known on every node.
		if ctx.Err() != nil || errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrStreamNotFound) || errors.Is(err, transport.ErrUnreadable) {
			continue
		}
		if !warned {
			b.config.Log.Warn("runnel: cannot reach the group's roster, so partitions may be shared unevenly", "roster", b.stream(), "error", err)
		}
		warned = true
		_ = wake.Sleep(ctx, refusalPause) // the loop sees the end of ctx
	}
}

func (b *Balancer) stream() string { return RosterStream(b.config.Stream, b.config.Group) }

// attend writes and follows the roster until either link breaks.
func (b *Balancer) attend(ctx context.Context) error {
	publisher, err := b.openPublisher(ctx)
	if err != nil {
		return err
	}
	defer publisher.Close()
	subscription, err := b.subscribe(ctx, transport.Position{Kind: transport.AtNext})
	if err != nil {
		return err
	}

	// Entries were missed, so the roll must be called before anything is judged.
	b.mu.Lock()
	b.roster.open, b.roster.pending = false, true
	b.mu.Unlock()

	ctx, end := context.WithCancelCause(ctx)
	var follower sync.WaitGroup
	follower.Go(func() { end(b.follow(ctx, subscription)) })
	end(b.post(ctx, publisher))
	follower.Wait()
	return context.Cause(ctx)
}

func (b *Balancer) openPublisher(ctx context.Context) (transport.Publisher, error) {
	t, config := b.config.Transport, transport.PublisherConfig{Stream: b.stream()}
	publisher, err := t.OpenPublisher(ctx, config)
	if !errors.Is(err, transport.ErrStreamNotFound) {
		return publisher, err
	}
	if err := streamname.CheckNew(t, b.stream()); err != nil {
		return nil, err
	}
	if err := t.Declare(ctx, transport.Declaration{Name: b.stream(), MaxBytes: rosterMaxBytes, SegmentBytes: rosterSegmentBytes}); err != nil {
		return nil, err
	}
	return t.OpenPublisher(ctx, config)
}

func (b *Balancer) subscribe(ctx context.Context, from transport.Position) (transport.Subscription, error) {
	return b.config.Transport.Subscribe(ctx, transport.SubscriptionConfig{Stream: b.stream(), From: from, Owner: b.config.Member})
}

// follow applies each entry, and closes the link.
func (b *Balancer) follow(ctx context.Context, link transport.Subscription) error {
	defer func() { link.Close() }()
	var next uint64
	for delivery := (transport.Delivery{Reuse: true}); ; {
		soon, cancel := context.WithTimeout(ctx, idleTime)
		err := link.Next(soon, &delivery)
		idle := err != nil && soon.Err() != nil && ctx.Err() == nil
		cancel()
		switch {
		case idle && next == 0:
			return transport.ErrUnavailable // not even its own status came back
		case idle:
			fresh, err := b.subscribe(ctx, transport.Position{Kind: transport.AtOffset, Offset: next})
			if err != nil {
				return err
			}
			link.Close()
			link = fresh
			continue
		case err != nil:
			return err
		}
		for i := range delivery.Messages {
			if m := &delivery.Messages[i]; m.Offset >= next {
				next = m.Offset + 1
				b.hear(m.Body)
			}
		}
	}
}

// hear passes over an entry that it cannot use, as if its writer kept no roster.
func (b *Balancer) hear(body []byte) {
	var e entry
	if json.Unmarshal(body, &e) != nil || e.Version != rosterVersion || e.Layout != b.layout {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	last := b.roster.round
	b.roster.apply(e, time.Now())
	for p := range b.seats {
		if b.roster.round != last {
			b.seats[p].enlist(b.roster.round)
		}
		b.seats[p].interruptIfDue()
	}
	close(b.heard)
	b.heard = make(chan struct{})
	b.dirty.Notify()
}

// post writes the member's status whenever that changes, and calls the roll or
// starts a round when the time for it comes.
func (b *Balancer) post(ctx context.Context, link transport.Publisher) error {
	var posted status
	for batch, delay := link.NewBatch(), mathrand.N(spread); ; {
		e, later := b.nextEntry(posted, delay)
		if e == nil {
			select {
			case <-b.dirty:
			case <-later:
			case <-ctx.Done():
				return ctx.Err()
			}
			continue
		}
		e.Version, e.Layout = rosterVersion, b.layout
		body, err := json.Marshal(e)
		if err != nil {
			return err
		}
		batch.Reset()
		batch.Append(transport.Message{Body: body})
		if err := link.Send(ctx, batch); err != nil {
			return err
		}
		if _, err := link.Confirmed(ctx); err != nil {
			return err
		}
		if e.Member != "" {
			posted = e.status
		}
		if err := wake.Sleep(ctx, postInterval); err != nil {
			return err
		}
	}
}

// nextEntry returns what to post now, or else when to ask again if nothing changes.
func (b *Balancer) nextEntry(posted status, delay time.Duration) (*entry, <-chan time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := (entry{status: b.status(), news: b.news}); e != (entry{status: posted}) {
		b.news = news{}
		return &e, nil
	}
	act, at := b.roster.next()
	if act == rest {
		return nil, nil
	}
	if wait := time.Until(at.Add(delay)); wait > 0 {
		return nil, time.After(wait)
	}
	b.roster.pending = false // until the entry comes back
	if act == callRoll {
		return &entry{Call: rand.Text()}, nil
	}
	return &entry{Start: b.roster.call}, nil
}

func (b *Balancer) status() status {
	roles := make([]role, len(b.seats))
	for p := range b.seats {
		roles[p] = b.seats[p].shown()
	}
	s := status{Member: b.config.Member, Roles: string(roles), Answers: b.roster.call}
	if round := b.roster.round; round != nil {
		s.Round = round.name
	}
	return s
}
