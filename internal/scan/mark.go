package scan

import (
	"context"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

// Mark is a place between two messages.
type Mark struct {
	// Next is the offset after the place.
	Next uint64
	// Fingerprint is that of the message at Next-1, or 0 if none is known there.
	Fingerprint uint64
}

// Span is the offsets of the first and the last part of a split message.
type Span struct{ First, Last uint64 }

// AnyMessage is the fingerprint of a message whose content is not known, or not
// the same over both protocols.
const AnyMessage = 1

// ShortBits is the length of a short fingerprint, which is the low bits of a whole one.
const ShortBits = 47

// fingerprintBytes bounds the cost for large bodies.
const fingerprintBytes = 1024

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Fingerprint tells a message from the one that another stream has at its
// offset. It is a stored format: it must never change.
func Fingerprint(m *transport.Message) uint64 {
	if m.Partial {
		return AnyMessage
	}
	const prime = 16777619
	rest := uint32(len(m.Body))*prime ^ uint32(m.Sequence)
	for i := range len(m.Key) {
		rest = rest*prime ^ uint32(m.Key[i])
	}
	body := m.Body
	var sum uint32
	if len(body) > fingerprintBytes {
		sum = crc32.Checksum(body[:fingerprintBytes/2], castagnoli)
		body = body[len(body)-fingerprintBytes/2:]
	}
	return 1<<63 | uint64(rest)<<32 | uint64(crc32.Update(sum, castagnoli, body))
}

func differ(found, marked uint64) bool {
	if marked < 1<<ShortBits {
		found %= 1 << ShortBits
	}
	return found != marked && min(found, marked) != AnyMessage
}

// After returns the place after a message.
func After(m *transport.Message) Mark { return Mark{m.Offset + 1, Fingerprint(m)} }

// AtEnd returns the place after the last message.
func AtEnd(end transport.End) Mark {
	if end.Last == nil {
		return Mark{Next: end.Next}
	}
	return After(end.Last)
}

const (
	// markWait is how long a marked message may take before the end is checked.
	markWait = 200 * time.Millisecond
	// countRefresh is how long an end that is not exact must fall short of a mark.
	// The broker refreshes the leader's count every five seconds.
	countRefresh = 6 * time.Second
)

// Recreated reports whether the stream is not the one that a mark was made in:
// it has another message there, or ends before it. A mark that retention has
// passed proves nothing.
func Recreated(ctx context.Context, t transport.Transport, stream string, mark Mark) (bool, error) {
	_, recreated, err := Verify(ctx, t, stream, mark)
	return recreated, err
}

// Verify is Recreated, and also reports whether it saw a message at the mark.
func Verify(ctx context.Context, t transport.Transport, stream string, mark Mark) (seen, recreated bool, err error) {
	if mark.Fingerprint == 0 || mark.Next == 0 {
		return false, false, nil
	}
	defer waiting.For(ctx, "the message that shows whether the stream is still the same one", "offset", mark.Next-1).End()
	for began, wait, lastTry := time.Now(), markWait, false; ; wait += wait / 2 {
		found, err := markAt(ctx, t, stream, mark.Next-1, wait)
		if err != nil {
			return false, false, err
		}
		if found.Next != 0 {
			seen = found.Next == mark.Next
			return seen, seen && differ(found.Fingerprint, mark.Fingerprint), nil
		}
		if lastTry {
			return false, true, nil
		}
		settled := time.Since(began) >= countRefresh
		end, err := t.End(ctx, stream)
		switch {
		case err != nil:
			return false, false, err
		case end.Next >= mark.Next:
		case end.Exact:
			// Retention can leave a stream with nothing but the broker's own entries.
			oldest, _, err := t.Resolve(ctx, stream, transport.Position{Kind: transport.AtFirst})
			return false, err == nil && oldest < mark.Next, err
		case settled && end.Next == 0 && end.Held > 0:
			return false, false, nil // it may be just such a stream
		case settled:
			if err := checkLeader(ctx, t, stream, end, mark); err != nil {
				return false, false, err
			}
			wait, lastTry = markWait, true // unless the message has come meanwhile
		}
	}
}

// ErrUnserved is a mark that the leader seems to reach, and whose message does not come.
var ErrUnserved = fmt.Errorf("%w: this node does not serve", transport.ErrUnavailable)

// checkLeader fails if the leader may reach the mark. A node that is
// recovering its log, or catching up, looks just like a shorter stream.
func checkLeader(ctx context.Context, t transport.Transport, stream string, end transport.End, mark Mark) error {
	if end.LeaderHidden {
		return fmt.Errorf("%w offset %d, and the leader cannot be asked, as when its node is drained", ErrUnserved, mark.Next-1)
	}
	if end.Held == 0 {
		return nil
	}
	oldest, _, err := t.Resolve(ctx, stream, transport.Position{Kind: transport.AtFirst})
	if err == nil && oldest+end.Held >= mark.Next {
		err = fmt.Errorf("%w offset %d yet", ErrUnserved, mark.Next-1)
	}
	return err
}

// markAt returns the place after the first message at or after an offset, or the
// zero Mark if that is slow to come.
func markAt(ctx context.Context, t transport.Transport, stream string, from uint64, wait time.Duration) (found Mark, err error) {
	link, err := t.Subscribe(ctx, transport.SubscriptionConfig{Stream: stream, From: offset(from), Prefetch: 1})
	if err != nil {
		return found, err
	}
	defer link.Close()
	soon, cancel := context.WithTimeout(ctx, wait) // even if lower offsets keep coming
	defer cancel()
	_, err = follow(soon, link, wait, func(m *transport.Message) bool {
		if m.Offset >= from {
			found = After(m)
		}
		return m.Offset < from
	})
	if err != nil && soon.Err() != nil {
		err = ctx.Err()
	}
	return found, err
}
