package streams

import (
	"fmt"
	"math"
	"time"

	"github.com/runnel/runnel/internal/cursor"
)

// Position is a place in a stream, for ReaderConfig.From and Until.
type Position struct{ at cursor.Position }

// Next is the message after those that the stream holds now. It is the default
// for From.
func Next() Position { return Position{cursor.Position{Kind: cursor.AtEnd}} }

// End is Next, named for Until: the reader stops after the messages that the
// stream holds now.
func End() Position { return Next() }

// First is the oldest message that retention has left.
func First() Position { return Position{cursor.Position{Kind: cursor.AtFirst}} }

// Last is the start of the last chunk, which holds one message or many.
func Last() Position { return Position{cursor.Position{Kind: cursor.AtLast}} }

// Tail is the last n messages that the reader would deliver, in each partition.
func Tail(n int) Position { return Position{cursor.Position{Kind: cursor.AtTail, Count: n}} }

// Offset is the message at an offset, or the next one after it. As Until it is
// included. Offsets have gaps, and mean nothing across partitions.
func Offset(n uint64) Position { return Position{cursor.Position{Kind: cursor.AtOffset, Offset: n}} }

// At is the first message that the broker stored at or after t, rounded down to
// a whole second. If there is none yet, as for a time in the future, it is Next.
// As Until it is left out, and t must not lie in the future.
func At(t time.Time) Position {
	return Position{cursor.Position{Kind: cursor.AtTime, Time: cursor.WholeSecond(t)}}
}

// String returns the position as it would be written in Go.
func (p Position) String() string {
	switch p.at.Kind {
	case cursor.AtFirst:
		return "First()"
	case cursor.AtLast:
		return "Last()"
	case cursor.AtTail:
		return fmt.Sprintf("Tail(%d)", p.at.Count)
	case cursor.AtOffset:
		return fmt.Sprintf("Offset(%d)", p.at.Offset)
	case cursor.AtTime:
		return "At(" + p.at.Time.Format(time.RFC3339) + ")"
	}
	return "Next()"
}

func (p Position) validate(super bool) error {
	switch {
	case p.at.Count < 0:
		return invalidConfig("%v is negative", p)
	case p.at.Offset >= math.MaxInt64:
		return invalidConfig("%v is too large", p)
	case p.at.Kind == cursor.AtTime && (p.at.Time.Year() < 1970 || p.at.Time.Year() > 9999):
		return invalidConfig("%v is not between the years 1970 and 9999", p)
	case p.at.Kind == cursor.AtOffset && super:
		return invalidConfig("%v means nothing in a super stream; use a time, or name one partition as the stream", p)
	}
	return nil
}
