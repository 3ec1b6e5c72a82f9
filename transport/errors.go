package transport

import "errors"

// Backends classify every failure by wrapping one of these, or
// errors.ErrUnsupported, or the context's error. Only ErrUnavailable passes
// with time.
var (
	// ErrUnavailable is a broken link, or a stream that is between leaders or
	// has no replica in reach.
	ErrUnavailable = errors.New("temporarily unavailable")
	// ErrUnreachable is an address where no broker answers. It is also
	// ErrUnavailable.
	ErrUnreachable error = &narrowed{"cannot reach the broker", ErrUnavailable}
	// ErrConnectionLimit is a connection or channel that the broker refused, as the
	// user, the virtual host or the node has too many. It is also ErrUnavailable.
	ErrConnectionLimit error = &narrowed{"the broker's limit on connections or channels is reached", ErrUnavailable}
	// ErrAlarm is a broker that takes no messages, as it is short of disk or memory. It
	// is also ErrUnavailable.
	ErrAlarm error = &narrowed{"the broker has raised an alarm", ErrUnavailable}

	// ErrInvalidURL is a URL that cannot be used, such as an unknown scheme.
	ErrInvalidURL = errors.New("invalid URL")
	// ErrTLS is a certificate that one side refused, or a failed TLS handshake.
	ErrTLS = errors.New("TLS refused")
	// ErrAuthentication is a refused login.
	ErrAuthentication = errors.New("login refused")
	// ErrVirtualHost is a virtual host that is missing or closed to the user. The
	// stream protocol also says so of one that is down, and of a connection limit.
	// So after Dial it is also ErrUnreachable, until it has lasted for a minute.
	ErrVirtualHost = errors.New("virtual host refused")
	// ErrAccessDenied is a missing permission.
	ErrAccessDenied = errors.New("access denied")

	// ErrStreamNotFound is a name that belongs to no stream.
	ErrStreamNotFound = errors.New("stream not found")
	// ErrNotStream is a name that belongs to a queue of another type. It is
	// also ErrStreamNotFound, which is all that the stream protocol can tell
	// outside Declare.
	ErrNotStream error = &narrowed{"an ordinary queue, not a stream", ErrStreamNotFound}
	// ErrConflict is a stream that exists with other settings.
	ErrConflict = errors.New("stream exists with different settings")
	// ErrInvalidConfig is a name or setting that is out of range.
	ErrInvalidConfig = errors.New("invalid configuration")
	// ErrQueueLimit is a stream or queue that the broker has no room for. It is also
	// ErrInvalidConfig.
	ErrQueueLimit error = &narrowed{"the broker's limit on queues is reached", ErrInvalidConfig}

	// ErrInvalidMessage is a message that would not survive every transport.
	// The error is a *MessageError, and the producer carries on.
	ErrInvalidMessage = errors.New("invalid message")
	// ErrTooLarge is a message past a size limit. It is also ErrInvalidMessage.
	ErrTooLarge error = &narrowed{"message too large", ErrInvalidMessage}
	// ErrBrokerLimit is a valid message that the broker refused, as its limit on
	// sizes is set lower than Runnel's. Unlike ErrTooLarge, it stops a producer.
	ErrBrokerLimit = errors.New("over the broker's size limit")
	// ErrUnreadable is stored data that broke a subscription: a corrupt chunk,
	// or a message that the broker cannot hand over this protocol.
	ErrUnreadable = errors.New("unreadable")

	// ErrClosed is a call after Close.
	ErrClosed = errors.New("closed")
)

// narrowed is a special case of a wider error.
type narrowed struct {
	text  string
	wider error
}

func (e *narrowed) Error() string { return e.text }
func (e *narrowed) Unwrap() error { return e.wider }

// MessageError names the part of a message that is refused.
type MessageError struct {
	// Field is a field of Message, or Headers["name"].
	Field  string
	Reason string
	// Err is ErrInvalidMessage or a special case of it.
	Err error
}

func (e *MessageError) Error() string { return e.Err.Error() + ": " + e.Field + " " + e.Reason }

// Unwrap returns Err.
func (e *MessageError) Unwrap() error { return e.Err }
