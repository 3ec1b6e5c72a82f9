package retry

import (
	"errors"
	"time"
)

const (
	// A broker that objects to what it is sent breaks the link within answerTime. One
	// that lasted longer was stalled, as in an alarm.
	answerTime = 10 * time.Second
	// From suspectAfter failures on, batches go one at a time. They are given up after
	// maxResends, if that has also taken as long as a call may.
	suspectAfter = 3
	maxResends   = 16
)

type outage struct{ error }

func (e outage) Unwrap() error { return e.error }

// Outage marks a broken link that says nothing about what was sent on it, such as one
// to a stream that is between leaders.
func Outage(err error) error { return outage{err} }

// Resends tells messages that break every link from a broker that is away. The zero
// value is the state after a confirm.
type Resends struct {
	failures int
	since    time.Time
}

// Failed records a link that was opened at a time, was sent messages and confirmed
// none. It reports whether to give them up.
func (r *Resends) Failed(opened time.Time, cause error) (giveUp bool) {
	if time.Since(opened) > answerTime || errors.As(cause, new(outage)) {
		return false
	}
	if r.failures++; r.failures == 1 {
		r.since = time.Now()
	}
	return r.failures >= maxResends && time.Since(r.since) >= callLimit
}

// Suspect reports whether the oldest messages may be the cause. Later ones should then
// wait, as each try may store them again.
func (r *Resends) Suspect() bool { return r.failures >= suspectAfter }
