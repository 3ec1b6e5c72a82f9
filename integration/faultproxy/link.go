package faultproxy

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// lingerTime bounds the wait for a peer to take the last bytes before a cut.
const lingerTime = time.Second

// A link is one proxied connection. Proxy.mu guards its fields.
type link struct {
	client, broker net.Conn // broker is nil until dialled
	blackHoled     bool
	ending         bool // nothing more may pass
	handshake      budget
}

func (p *Proxy) serve(ctx context.Context, l *link) {
	defer p.close(l)
	if !p.await(l) {
		return
	}
	broker := p.dial(ctx)
	if broker == nil {
		return
	}
	defer broker.Close()
	p.mu.Lock()
	l.broker = broker
	ending := l.ending
	p.mu.Unlock()
	if ending {
		return
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { p.pump(l, ToBroker, broker, l.client) })
	p.pump(l, ToClient, l.client, broker)
	pumps.Wait()
}

// pump copies one direction until the link ends.
func (p *Proxy) pump(l *link, d Direction, dst, src net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		n, readErr := src.Read(buf)
		// The end of the stream is held like any byte.
		if !p.await(l) {
			break
		}
		n, cut := p.meter(l, d, n)
		if _, err := dst.Write(buf[:n]); err != nil {
			// dst is gone. The other pump ends the link after dst's last bytes.
			break
		}
		if cut || readErr != nil {
			p.await(l) // A black hole may have opened during the write.
			p.end(l)
			break
		}
	}
	// Closing a socket with unread input resets it, which would discard the
	// bytes just written to it.
	_, _ = io.Copy(io.Discard, src)
}

// await blocks while l is held, and reports whether it may still carry bytes.
func (p *Proxy) await(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !l.ending && (p.stalled || l.blackHoled) {
		p.changed.Wait()
	}
	return !l.ending
}

// meter returns how many of n bytes may pass, and whether to cut after them.
func (p *Proxy) meter(l *link, d Direction, n int) (pass int, cut bool) {
	if n == 0 {
		return 0, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if d == ToClient {
		n, cut = l.handshake.spend(n)
	}
	pass, spent := p.cutAfter[d].spend(n)
	return pass, cut || spent
}

// end shows both peers the end of the stream, after what they were sent.
func (p *Proxy) end(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.ending = true
	for _, conn := range []net.Conn{l.client, l.broker} {
		// These fail only on a connection that is already over.
		_ = conn.(*net.TCPConn).CloseWrite()
		_ = conn.SetDeadline(time.Now().Add(lingerTime))
	}
	p.changed.Broadcast()
}

func (p *Proxy) close(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeLocked(l)
}

func (p *Proxy) closeLocked(l *link) {
	l.ending = true
	l.client.Close()
	if l.broker != nil {
		l.broker.Close()
	}
	delete(p.links, l)
	p.changed.Broadcast()
}
