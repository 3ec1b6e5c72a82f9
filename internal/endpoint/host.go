package endpoint

import (
	"fmt"
	"sync"
	"time"

	"github.com/runnel/runnel/transport"
)

// hostRetryWindow is how long the refusal of a virtual host that was open counts as
// temporary. It also stands for one that is down, and for a connection limit, which
// lost connections fill until the broker misses their heartbeats.
const hostRetryWindow = time.Minute

// hostRecord is what the seeds of one backend know of their virtual host.
type hostRecord struct {
	mu          sync.Mutex
	wasOpen     bool
	first, last time.Time // of the latest run of refusals
}

// Opened records that the broker opened the virtual host.
func (e Endpoint) Opened() {
	e.host.mu.Lock()
	defer e.host.mu.Unlock()
	e.host.wasOpen, e.host.last = true, time.Time{}
}

// recordRefusal reports whether the refusal may be temporary.
func (h *hostRecord) recordRefusal() (temporary bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if now.Sub(h.last) > hostRetryWindow {
		h.first = now
	}
	h.last = now
	return h.wasOpen && now.Sub(h.first) < hostRetryWindow
}

// VirtualHostError says that the broker would not open the virtual host. While that
// may be temporary it is also ErrUnreachable, so callers retry, on other nodes too.
func (e Endpoint) VirtualHostError() error {
	reason := "does not exist, or the user has no access to it"
	if e.Protocol == Native { // from RabbitMQ 4.2.7 the one code stands for these too
		reason += ", or it is down, or a connection limit is reached"
	}
	err := fmt.Errorf("%w at %s: %q %s", transport.ErrVirtualHost, e.Address(), e.VirtualHost, reason)
	temporary := e.host.recordRefusal()
	if temporary {
		return fmt.Errorf("%w for now: %w", transport.ErrUnreachable, err)
	}
	return err
}
