package memory

import (
	"slices"
	"sync"

	"github.com/runnel/runnel/transport"
)

// Broker holds streams that outlive its connections, so that a test can restart
// a service, or run several instances of it. The zero value is a broker without
// streams. It is safe for concurrent use, and needs no closing.
type Broker struct {
	// mu also guards every connection, stream and link.
	mu           sync.Mutex
	streams      map[string]*stream
	superStreams map[string][]transport.Binding
	cuts         int
}

// NewBroker returns a broker without streams.
func NewBroker() *Broker { return new(Broker) }

// Connect returns a new connection, for streams.New. Closing it breaks only its
// own links, and leaves the streams.
func (b *Broker) Connect() *Transport {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.streams == nil {
		b.streams, b.superStreams = map[string]*stream{}, map[string][]transport.Binding{}
	}
	return &Transport{broker: b}
}

// Cut does [Transport.Cut] to every connection at once.
func (b *Broker) Cut() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cuts++
	b.dropBrokenLinks()
}

// dropBrokenLinks takes broken members out of their groups, and wakes the calls
// that wait, so that they notice.
func (b *Broker) dropBrokenLinks() {
	for _, s := range b.streams {
		for _, g := range s.groups {
			for _, m := range slices.Clone(g.members) {
				if m.broken() != nil {
					m.leave()
				}
			}
		}
		s.wake()
	}
}
