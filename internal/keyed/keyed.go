// Package keyed handles one partition's messages side by side, and in order for each key.
package keyed

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// Config connects a run to its messages and its handler.
type Config struct {
	// Slots has room for one value for each call of Handle that may run at a time. Several
	// runs can share it.
	Slots chan struct{}
	// MaxBytes bounds the messages from the first unfinished one to the last fetched and,
	// by themselves, the results that wait for their turn.
	MaxBytes int

	// Fetch returns the next messages, or an error, after which it is not called again.
	// Its calls do not overlap. It also tells how much memory unpacking them has taken.
	Fetch func(context.Context) (_ []transport.Message, expanded int, _ error)
	// Handle runs on a goroutine of its own, and its context ends when the run is ending.
	Handle func(stop context.Context, m *transport.Message, slot *Slot) (Rest, error)
	// Finished is told of each finished message by its number, from 0, on Run's goroutine.
	Finished func(stop context.Context, number int) error
	// MustFillGaps is asked when a run that was stopped has finished some messages and not
	// all before them. If it returns true, the run handles those before it ends.
	MustFillGaps func() bool
}

// Rest is what Handle leaves to do. The zero value is nothing.
type Rest struct {
	// InOrder finishes the message, on Run's goroutine, once all before it are finished.
	InOrder func() error
	// Bytes is how much memory it holds until then.
	Bytes int
}

// Slot is one call's place in Config.Slots.
type Slot struct{ slots chan struct{} } // nil while it is given up

// Sleep leaves the slot to others for a while. If it fails, Handle must return.
func (s *Slot) Sleep(stop context.Context, pause time.Duration) error {
	slots := s.slots
	s.release()
	err := wake.Sleep(stop, pause)
	if err == nil {
		err = wake.Lock(slots).Acquire(stop)
	}
	if err == nil {
		s.slots = slots
	}
	return err
}

func (s *Slot) release() {
	if s.slots != nil {
		<-s.slots
		s.slots = nil
	}
}

// Run handles messages until stop ends, one fails, or Fetch has failed and all are
// finished. It waits for the calls that it started, and returns their errors and the
// messages that are unfinished, in order.
func Run(stop context.Context, config Config) (unfinished []*transport.Message, err error) {
	ctx, halt := context.WithCancel(stop)
	defer halt()
	r := &run{Config: config, stop: stop, ctx: ctx, halt: halt, fetched: make(chan fetched, 1), results: make(chan *task, cap(config.Slots))}
	r.dispatch()
	if last := r.window.lastFinished(); last >= 0 && len(r.failures) == 0 && config.MustFillGaps() {
		r.startsBefore = last
		r.finishInOrder()
		r.dispatch()
	}
	return r.window.unfinishedMessages(), errors.Join(r.failures...)
}

// run belongs to Run's goroutine. The others talk to it through its channels.
type run struct {
	Config
	stop context.Context
	ctx  context.Context // also ends at a failure
	halt context.CancelFunc

	window              window
	fetched             chan fetched
	fetching, exhausted bool
	results             chan *task
	running             int
	// startsBefore is the number below which messages are started although ctx has ended.
	startsBefore int
	failures     []error
}

// fetched is empty after an error.
type fetched struct {
	messages []transport.Message
	expanded int
}

func (r *run) dispatch() {
	for {
		var (
			ended <-chan struct{}
			slots chan struct{}
		)
		if r.ctx.Err() == nil {
			ended = r.ctx.Done()
			r.fetchIfRoom()
		}
		if r.mayStart() && len(r.results) == 0 { // those may use up the room
			slots = r.Slots
		} else if r.running == 0 && !r.fetching {
			return
		}
		select {
		case slots <- struct{}{}:
			r.start()
		case t := <-r.results:
			r.running--
			r.complete(t)
		case f := <-r.fetched:
			r.fetching, r.exhausted = false, len(f.messages) == 0
			r.window.add(f.messages, f.expanded)
		case <-ended:
		}
	}
}

// MaxUnfinished bounds the gaps that a checkpoint may have to list.
const MaxUnfinished = 8192

func (r *run) fetchIfRoom() {
	w, slots := &r.window, cap(r.Slots)
	full := w.bytes >= r.MaxBytes || w.unfinished >= max(MaxUnfinished, slots) || len(w.ready) >= slots
	if r.fetching || r.exhausted || full {
		return
	}
	r.fetching = true
	go func() {
		messages, expanded, _ := r.Fetch(r.ctx)
		r.fetched <- fetched{messages, expanded}
	}()
}

func (r *run) mayStart() bool {
	ready := r.window.ready
	if len(ready) == 0 || r.window.restBytes >= r.MaxBytes && ready[0] != r.window.first() {
		return false
	}
	return r.ctx.Err() == nil || ready[0].number < r.startsBefore
}

// start holds a slot.
func (r *run) start() {
	if !r.mayStart() { // select may have picked the slot over the end of ctx
		<-r.Slots
		return
	}
	t := r.window.takeReady()
	r.running++
	go func() {
		t.slot.slots = r.Slots
		t.rest, t.err = r.Handle(r.ctx, t.message, &t.slot)
		t.slot.release()
		r.results <- t
	}()
}

func (r *run) complete(t *task) {
	if t.err != nil {
		r.fail(t.err)
		return
	}
	r.window.release(t)
	if t.rest.InOrder == nil {
		r.finish(t)
	}
	r.finishInOrder()
}

// finishInOrder goes on after a failure, so that all before that is finished, but not after a stop.
func (r *run) finishInOrder() {
	for first := r.window.first(); first != nil && first.released && first.err == nil; first = r.window.first() {
		if r.stop.Err() != nil && first.number >= r.startsBefore {
			return
		}
		if first.err = first.rest.InOrder(); first.err != nil {
			r.fail(first.err)
		} else {
			r.finish(first)
		}
	}
}

func (r *run) finish(t *task) {
	r.window.finish(t)
	if err := r.Finished(r.ctx, t.number); err != nil && r.ctx.Err() == nil {
		r.fail(err)
	}
}

func (r *run) fail(err error) {
	r.failures, r.startsBefore = append(r.failures, err), 0
	r.halt()
}
