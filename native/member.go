package native

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

const (
	// successorTimeout is how long a member that stepped down waits for a sign of the
	// next one. It adds busyFactor times what its own marker took, since a needless
	// election makes a busy broker busier.
	successorTimeout = 3 * time.Second
	busyFactor       = 4
	markerTimeout    = 5 * time.Second // the hand-over waits for the write
	// maxForced is how many forced elections in a row must end without a marker before
	// the successor is taken to be another library's. briefTerm tells a term that
	// lasted only until the member that forced the election was back.
	maxForced = 2
	briefTerm = 3 * time.Second
	// maxUpdates is ample: the broker waits for an answer before it asks again.
	maxUpdates = 64
	// stepDownWait stays below the minute after which the broker may close the connection.
	stepDownWait = 50 * time.Second
)

var errNoSuccessor = fmt.Errorf("%w: no member took the partition over", transport.ErrUnavailable)

// member is a single active consumer that never gives credit. The broker elects
// it like any other, also against other clients, but sends it no messages.
//
// If the group changes while a member is stepping down, RabbitMQ 4.1 to 4.3 can
// elect that same member again without telling it, and nobody reads the
// partition. So members write a marker at each change, and one that finds its
// own marker still there breaks its link. Joining again forces an election.
//
// Other libraries write no markers. A forced election can make the next member step
// down for one of theirs, and force another, so the marker also counts those.
type member struct {
	transport *Transport
	config    transport.MemberConfig
	lease     lease
	id        uint8
	updates   chan update

	life  context.Context // its cause is what broke the link
	end   context.CancelCauseFunc
	close sync.Once
	left  chan struct{}
	hold  hold

	changed wake.Signal
	idle    wake.Signal
	mu      sync.Mutex
	term    chan struct{} // open while this member is the active one
	// working holds from an Await that returned a term until the next Await.
	working bool
}

type update struct {
	request uint32
	active  bool
	came    time.Time
}

// Join enters the broker's single active consumer group.
func (t *Transport) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	l, err := t.toRead(ctx, config.Owner, config.Stream)
	if err != nil {
		return nil, err
	}
	if config.SuperStream != "" && endpoint.Before(l.Conn.version, 4, 1, 1) {
		if err := t.awaitDirectMembers(ctx, config); err != nil {
			l.Release()
			return nil, err
		}
	}
	m, err := t.join(ctx, l, config)
	if refused(err, wire.PreconditionFailed) {
		return nil, fmt.Errorf("%w: the group %q already reads %q under another stream's name, and the stream protocol "+
			"cannot mix the two; read it through the same super stream, with Partitions, or give this reader another name",
			transport.ErrInvalidConfig, config.Group, config.Stream)
	}
	return m, err
}

// join takes the lease over.
func (t *Transport) join(ctx context.Context, l lease, config transport.MemberConfig) (_ transport.Member, err error) {
	c := l.Conn
	m := &member{
		transport: t, config: config, lease: l, updates: make(chan update, maxUpdates),
		left: make(chan struct{}), changed: wake.NewSignal(), idle: wake.NewSignal(),
	}
	m.life, m.end = context.WithCancelCause(context.Background())
	m.hold = newHold(m)
	if m.id, err = c.attach(&c.readers, m); err != nil {
		l.Release()
		return nil, err
	}
	c.background(m.serve)
	properties := map[string]string{"single-active-consumer": "true", "name": config.Group}
	if config.SuperStream != "" {
		properties["super-stream"] = config.SuperStream
	}
	request := wire.NewRequest(wire.Subscribe).Uint8(m.id).Text(config.Stream).Uint16(wire.OffsetNext).Uint16(0)
	if err := c.ask(ctx, request.Properties(properties), nil); err != nil {
		m.Close()
		return nil, needs("read", config.Stream, err)
	}
	return m, nil
}

// ActivePlace implements [transport.Spreader], with the broker's rule.
func (t *Transport) ActivePlace(partition, members int) int { return partition % members }

// offer queues an update without blocking, if there is room.
func (m *member) offer(u update) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.updates) == maxUpdates || m.life.Err() != nil {
		return false
	}
	m.updates <- u
	return true
}

func (c *conn) acknowledge(u update) {
	// A failure breaks the connection, which ends the membership.
	_ = c.write(c.life, wire.NewResponse(wire.ConsumerUpdate, u.request).Uint16(wire.OffsetNext).Bytes())
}

// serve answers the broker's updates in order, and then leaves the group.
func (m *member) serve() {
	c := m.lease.Conn
	var (
		marker  uint64
		check   <-chan time.Time
		forced  uint64 // elections in a row that led to the last term
		elected time.Time
	)
	for m.life.Err() == nil {
		select {
		case u := <-m.updates:
			check = nil
			if u.active {
				c.acknowledge(u)
				m.activate()
				forced, elected = m.forcedElections(), time.Now()
				m.writeMarker(freshMarker())
				continue
			}
			if time.Since(elected) > briefTerm {
				forced = 0
			}
			// The broker activates nobody else until it has the answer.
			m.stepDown(u.came.Add(cmp.Or(m.config.StepDownWait, stepDownWait)))
			began := time.Now()
			marker = m.writeMarker(freshMarker())
			if marker != 0 && forced < maxForced {
				check = time.After(successorTimeout + busyFactor*time.Since(began))
			}
			c.acknowledge(u)
		case <-check:
			if m.isWorking() { // a broken link would cost it the checkpoint
				check = time.After(successorTimeout)
			} else if !m.hasSuccessor(marker) {
				m.writeMarker(forcedMarker + forced + 1)
				m.fail(errNoSuccessor)
			}
		case <-m.idle:
			if !m.isWorking() {
				m.hold.release(m.life)
			}
		case <-m.life.Done():
		}
	}
	select {
	case <-m.left:
	case <-c.life.Done():
	}
	m.hold.drop()
	for len(m.updates) > 0 {
		c.acknowledge(<-m.updates)
	}
	c.detach(&c.readers, wire.Unsubscribe, m.id)
}

func (m *member) activate() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term == nil && m.life.Err() == nil {
		m.term = make(chan struct{})
		m.changed.Notify()
	}
}

// revoke ends the term, and reports whether the caller is still at work.
func (m *member) revoke() (working bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term != nil {
		close(m.term)
		m.term = nil
	}
	return m.working
}

func (m *member) isWorking() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.working
}

// stepDown returns once the caller has stopped work or, from the deadline on, once
// the next member is held back.
func (m *member) stepDown(deadline time.Time) {
	for m.revoke() && m.life.Err() == nil {
		select {
		case <-m.idle:
		case <-m.life.Done():
		case <-time.After(time.Until(deadline)):
			if m.hold.take(m.life) == nil {
				return
			}
			deadline = time.Now().Add(holdRetry)
		}
	}
	m.hold.release(m.life)
}

// A marker is a tracked offset in config.Witness, too high for retention to erase.
const (
	markerFailed = 1       // stands for one that could not be stored
	forcedMarker = 1 << 61 // plus the number of forced elections in a row
)

func freshMarker() uint64 { return 1<<62 | rand.Uint64()>>2 }

// keepsMarkers is false where members never step down.
func (m *member) keepsMarkers() bool { return m.config.Witness != "" && m.config.SuperStream != "" }

// writeMarker returns what it stored, or 0 if the group keeps no markers.
func (m *member) writeMarker(marker uint64) uint64 {
	if !m.keepsMarkers() {
		return 0
	}
	ctx, cancel := context.WithTimeout(m.life, markerTimeout)
	defer cancel()
	if m.transport.StoreOffset(ctx, m.config.Witness, m.config.Stream, marker) != nil {
		return markerFailed
	}
	return marker
}

// readMarker returns 0 if there is none, or it cannot be read.
func (m *member) readMarker() uint64 {
	if !m.keepsMarkers() {
		return 0
	}
	ctx, cancel := context.WithTimeout(m.life, markerTimeout)
	defer cancel()
	marker, found, _ := m.transport.QueryOffset(ctx, m.config.Witness, m.config.Stream)
	if !found {
		return 0
	}
	return marker
}

// hasSuccessor errs towards false, which costs only a needless hand-over.
func (m *member) hasSuccessor(marker uint64) bool {
	latest := m.readMarker()
	return marker != markerFailed && latest != 0 && latest != marker
}

func (m *member) forcedElections() uint64 {
	if count := m.readMarker() - forcedMarker; count <= maxForced {
		return count
	}
	return 0
}

func (m *member) Await(ctx context.Context) (<-chan struct{}, error) {
	var cleared chan struct{} // the term that no earlier member holds back
	for {
		m.mu.Lock()
		term := m.term
		working := term != nil && term == cleared
		m.working = working
		m.mu.Unlock()
		if working {
			return term, nil
		}
		m.idle.Notify()
		if term != nil {
			if err := m.hold.await(ctx, term); err != nil {
				return nil, cmp.Or(m.Err(), err)
			}
			cleared = term
			continue
		}
		select {
		case <-m.changed:
		case <-m.life.Done():
			return nil, m.Err()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (m *member) Err() error { return context.Cause(m.life) }

func (m *member) streamName() string { return m.config.Stream }

func (m *member) fail(cause error) {
	m.end(cause)
	m.revoke()
}

func (m *member) Close() error {
	m.close.Do(func() {
		m.fail(transport.ErrClosed)
		close(m.left)
		m.lease.Release()
	})
	return nil
}
