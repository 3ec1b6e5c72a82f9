package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/runnel/runnel/internal/alarm"
	"github.com/runnel/runnel/internal/crash"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

var errStoreTooPlain = fmt.Errorf("%w: MaxCrashes needs a Store that keeps whole checkpoints, and this one drops Crashes", errors.ErrUnsupported)

// stepCountingCrashes takes one step of the work as the tracker plans it.
func (d *dispatcher) stepCountingCrashes(ctx, stop context.Context, w work) error {
	plan := d.crashes.Plan(d.Pending(), w.reach)
	if plan.Crashes > 0 {
		return d.passCrashed(ctx, stop, plan.Crashes)
	}
	step := w.step
	switch {
	case plan.Alone:
		others := waiting.For(stop, "the other handlers to return, as a message that has crashed before is handled alone")
		leave, err := d.gate.EnterAlone(stop)
		others.End()
		if err != nil {
			return err
		}
		defer leave()
		if w.alone != nil {
			step = w.alone
		}
	case w.alone == nil: // or else each call enters by itself
		if err := d.gate.Enter(stop); err != nil {
			return err
		}
		defer d.gate.Leave()
	}

	d.crashes.Begin(plan)
	defer d.crashes.Cancel()
	if plan.Save {
		if saved, err := d.savePlan(stop, plan); !saved {
			return err
		}
	}
	before := d.Number()
	err := step(ctx, stop, d, plan.Limit)
	if errors.Is(err, errLoopPanicked) { // a deferred Close must not make a clean stop of it
		d.crashes.Died()
		return err
	}
	d.crashes.Passed(plan, d.Number()-before)
	if d.Number() != before && d.crashes.Returned() && plan.Alone {
		return errors.Join(err, d.saveCrashes(stop)) // before another handler can crash
	}
	return err
}

// savePlan gives the search up if an alarm blocks the store, as reading then matters more.
// It waits only for the sake of a message that has crashed before.
func (d *dispatcher) savePlan(stop context.Context, plan crash.Plan) (saved bool, err error) {
	if plan.Alone {
		err = d.saveCrashes(stop)
		return err == nil, err
	}
	err = alarm.Unless(stop, d.Keeper().Transport, d.saveCrashes)
	if errors.Is(err, transport.ErrAlarm) {
		d.log.Warn("runnel: crashes are not counted during the broker's alarm", "stream", d.Stream(), "reading", "goes on")
		d.crashes.SearchBefore(0)
		return false, nil
	}
	return err == nil, err
}

func (d *dispatcher) saveCrashes(stop context.Context) error {
	err := retry.Forever(stop, func() error { return d.Save(stop) })
	if err == nil && d.Keeper().DropsFields() {
		return errStoreTooPlain
	}
	return err
}

// passCrashed gives the first pending message to the failure policy, and not to the handler.
func (d *dispatcher) passCrashed(ctx, stop context.Context, crashes int) error {
	m := &d.Pending()[0]
	cause := fmt.Errorf("%w %d times", ErrCrashed, crashes)
	d.log.Warn("runnel: the process died again and again while it handled one message, which goes to the failure policy",
		"stream", d.Stream(), "offset", m.Offset, "index", m.Index, "crashes", crashes)
	if err := d.decide(ctx, failure{[]*Message{m}, cause}); err != nil {
		return err
	}
	d.Advance(1)
	if !d.config.ManualCommit { // or else it may come again
		d.crashes.Settled()
	}
	return d.saveCrashes(stop)
}

func newTracker(config *ReaderConfig) *crash.Tracker {
	if config.MaxCrashes == 0 {
		return nil
	}
	return crash.NewTracker(config.MaxCrashes, config.CommitEvery)
}
