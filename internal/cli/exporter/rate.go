package exporter

import (
	"sync"
	"time"
)

// rateWindow is the least time that a rate spans, once that much has passed. It
// keeps a second scraper from shrinking the first one's window to nothing.
const rateWindow = 10 * time.Second

type sample struct {
	end uint64
	at  time.Time
}

// rates turns the end offsets of successive scrapes into offsets per second.
type rates struct {
	mu      sync.Mutex
	windows map[[2]string]window
}

// window is measured from base. Next takes its place when it is old enough.
type window struct{ base, next sample }

// observe knows no rate at first, nor just after a stream was created again.
func (r *rates) observe(stream, partition string, now sample) (perSecond float64, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := [2]string{stream, partition}
	w, seen := r.windows[key]
	switch {
	case !seen || now.end < w.next.end:
		w = window{now, now}
	case now.at.Sub(w.next.at) >= rateWindow:
		w = window{w.next, now}
	}
	if r.windows == nil {
		r.windows = make(map[[2]string]window)
	}
	r.windows[key] = w
	elapsed := now.at.Sub(w.base.at)
	if elapsed <= 0 {
		return 0, false
	}
	return float64(now.end-w.base.end) / elapsed.Seconds(), true
}
