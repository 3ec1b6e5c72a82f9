// Package alarm lets work that can do without a write go on while the broker takes none.
package alarm

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// checkInterval is longer than a write takes, so that few cause a check.
const checkInterval = 500 * time.Millisecond

// Unless runs write, and cuts it short with transport.ErrAlarm if an alarm holds it up.
// The write may still land when the alarm clears. A broker that is only slow is waited for.
func Unless(ctx context.Context, t transport.Transport, write func(context.Context) error) error {
	checker, checks := transport.Find[transport.AlarmChecker](t)
	if !checks {
		return write(ctx)
	}
	writing, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stopChecking := wake.Go(ctx, func(ctx context.Context) {
		for wake.Sleep(ctx, checkInterval) == nil {
			if err := checker.Alarm(ctx); errors.Is(err, transport.ErrAlarm) {
				cancel(err)
				return
			}
		}
	})
	err := write(writing)
	stopChecking()
	if err != nil && errors.Is(context.Cause(writing), transport.ErrAlarm) {
		return context.Cause(writing)
	}
	return err
}
