package streams

import (
	"context"
	"maps"
)

// Hooks let metrics and traces follow a client's work; package telemetry fills
// them in for OpenTelemetry. Any may be nil. They are called from several
// goroutines, on the path of the messages, so they must be quick.
type Hooks struct {
	// Send wraps each call of Send or Publish. The headers that it returns are
	// added to the call's messages that lack them, and done gets its result.
	Send func(context.Context, Sending) (headers map[string]string, done func(error))
	// Published is called when a batch is first written to a stream or partition.
	Published func(Sending)
	// Settled is called when a batch is confirmed, or has failed for good.
	Settled func(Result)

	// Handle wraps each call of a handler in Run or RunBatches. The handler gets
	// the context that it returns, and done gets the handler's result.
	Handle func(context.Context, Handling) (_ context.Context, done func(error))
	// Handled is called after each run of messages that a reader has finished.
	Handled func(Tally)
	// ReaderOpened is called with each new reader, so that its Stats can be
	// watched. The function that it returns is called when the reader closes.
	ReaderOpened func(*Reader) (closed func())

	// Reconnected is called when a producer or reader has its link back.
	Reconnected func(Reconnect)
}

// Sending counts messages on their way to a stream.
type Sending struct {
	Stream   string
	Messages int
}

// Handling is the messages that one call of a handler gets, from one stream or
// partition.
type Handling struct {
	Stream, Reader string
	Messages       []*Message
}

// Reconnect is a link that was restored.
type Reconnect struct {
	Stream string
	// Name is that of the producer or reader, if it has one.
	Name     string
	Producer bool
}

// Tally counts the messages that a reader has finished in one stream or
// partition. Handled includes those that were parked or rejected.
type Tally struct {
	Stream, Reader            string
	Handled, Parked, Rejected int
}

// then returns hooks that call h and then next. The functions that those return
// are called in the opposite order, as if h wrapped next.
func (h Hooks) then(next Hooks) Hooks {
	all := Hooks{
		Send: h.Send, Handle: h.Handle, ReaderOpened: h.ReaderOpened,
		Published: inOrder(h.Published, next.Published), Settled: inOrder(h.Settled, next.Settled),
		Handled: inOrder(h.Handled, next.Handled), Reconnected: inOrder(h.Reconnected, next.Reconnected),
	}
	if h.Send == nil {
		all.Send = next.Send
	} else if next.Send != nil {
		all.Send = func(ctx context.Context, s Sending) (map[string]string, func(error)) {
			first, outer := h.Send(ctx, s)
			second, inner := next.Send(ctx, s)
			headers := map[string]string{}
			maps.Copy(headers, second)
			maps.Copy(headers, first)
			return headers, inOrder(inner, outer)
		}
	}
	if h.Handle == nil {
		all.Handle = next.Handle
	} else if next.Handle != nil {
		all.Handle = func(ctx context.Context, handling Handling) (context.Context, func(error)) {
			ctx, outer := h.Handle(ctx, handling)
			ctx, inner := next.Handle(ctx, handling)
			return ctx, inOrder(inner, outer)
		}
	}
	if h.ReaderOpened == nil {
		all.ReaderOpened = next.ReaderOpened
	} else if next.ReaderOpened != nil {
		all.ReaderOpened = func(r *Reader) func() {
			outer, inner := h.ReaderOpened(r), next.ReaderOpened(r)
			return func() {
				for _, closed := range []func(){inner, outer} {
					if closed != nil {
						closed()
					}
				}
			}
		}
	}
	return all
}

// inOrder stays nil if both are, so that a hook which is off costs nothing.
func inOrder[T any](first, second func(T)) func(T) {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return func(value T) {
		first(value)
		second(value)
	}
}
