package faultproxy

// A Direction is one of the two ways that bytes flow.
type Direction int

// The directions.
const (
	ToBroker Direction = iota
	ToClient
)

// faults is the proxy's present misbehaviour, guarded by Proxy.mu.
type faults struct {
	stalled, blackHoling, refusing bool
	cutAfter                       [2]budget // by Direction
	handshakeCuts, handshakeBytes  int
}

// A budget is a number of bytes that may pass before a cut.
type budget struct {
	armed bool
	left  int
}

// spend returns how many of n bytes may pass, and whether to cut after them.
func (b *budget) spend(n int) (pass int, cut bool) {
	if !b.armed {
		return n, false
	}
	pass = min(n, b.left)
	b.left -= pass
	b.armed = b.left > 0
	return pass, !b.armed
}

// Cut closes every current connection, held ones included.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		p.closeLocked(l)
	}
}

// CutAfter lets n more bytes pass in direction d, counted over all
// connections, and cuts the one that carries the last of them. With n zero it
// cuts the next one that has a byte to carry. It fires once, and replaces an
// earlier call for d that has not fired.
func (p *Proxy) CutAfter(d Direction, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cutAfter[d] = budget{armed: true, left: max(0, n)}
}

// CutHandshakes cuts each of the next count new connections once afterBytes
// have passed from the broker to the client. It replaces an earlier call.
func (p *Proxy) CutHandshakes(count, afterBytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handshakeCuts, p.handshakeBytes = count, max(0, afterBytes)
}

// Stall holds the bytes of all connections, old and new, until Resume. None is
// lost, and writers block once the socket buffers are full.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled = true
}

// BlackHole silences for ever the current connections and those that arrive
// before Resume. Neither side learns that the other has closed, and writers
// block once the socket buffers are full. Only Cut and Close end them.
func (p *Proxy) BlackHole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blackHoling = true
	for l := range p.links {
		l.blackHoled = true
	}
}

// Refuse closes new connections at once until Resume. Current ones go on.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = true
}

// Resume ends Stall and Refuse, and BlackHole for new connections.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled, p.blackHoling, p.refusing = false, false, false
	p.changed.Broadcast()
}
