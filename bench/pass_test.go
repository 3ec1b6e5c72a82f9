//go:build unix

package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// marginShare makes each margin 32 MiB of full chunks, more than any client
	// reads ahead.
	marginShare = 12
	// warmUp ends the first margin early for a slow client.
	warmUp = 100 * time.Millisecond
)

// pass times the middle of one reading of a stream. The first margin takes the
// set-up, and whatever was fetched during it. The last keeps the clients fetching
// until the timer stops, so that they hold as much then as when it started.
// Readers never wait for each other, which would let their buffers fill.
type pass struct {
	meter  *meter
	source filled
	wanted int
	stride int // messages between a reader's reports

	mu      sync.Mutex
	cold    int // readers still in the first margin
	over    bool
	timed   int
	failure error
	stop    context.CancelFunc
}

func newPass(m *meter, source filled, wanted, readers int) *pass {
	return &pass{meter: m, source: source, wanted: wanted, cold: readers, stride: max(min(source.count/2000, wanted/100), 1)}
}

func (p *pass) run(ctx context.Context, readers []reader) error {
	ctx, p.stop = context.WithCancel(ctx)
	defer p.stop()
	defer time.AfterFunc(patience, func() { p.fail(errors.New("timed out")) }).Stop()
	err := together(len(readers), func(i int) error {
		defer p.fail(errors.New("a reader stopped early"))
		return readers[i](ctx, (&runner{pass: p, nextReport: p.stride}).handle)
	})
	return errors.Join(err, p.failure)
}

func (p *pass) fail(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.over {
		p.over, p.failure = true, reason
		p.stop()
	}
}

// runner is one reader's progress.
type runner struct {
	pass             *pass
	seen, nextReport int
	began            time.Time
	warm             bool
}

func (r *runner) handle(body []byte) {
	if len(body) != r.pass.source.size || be.Uint64(body) != uint64(r.seen) {
		r.pass.fail(fmt.Errorf("message %d is not the one stored", r.seen))
	}
	r.seen++
	if r.seen == r.nextReport {
		r.nextReport += r.pass.stride
		r.report()
	}
}

func (r *runner) report() {
	p := r.pass
	margin := p.source.count / marginShare
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.over:
		return
	case p.cold == 0:
		p.timed += p.stride
	case r.began.IsZero():
		r.began = time.Now()
	case !r.warm && (r.seen >= margin || time.Since(r.began) >= warmUp):
		r.warm = true
		p.cold--
		if p.cold == 0 {
			p.meter.start()
		}
	}
	if p.timed >= p.wanted || r.seen >= p.source.count-margin {
		if p.cold == 0 {
			p.meter.stop()
		}
		p.over = true
		p.stop()
	}
}
