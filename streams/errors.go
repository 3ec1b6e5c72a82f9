package streams

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/sequence"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// Errors for errors.Is. What a transport cannot do is errors.ErrUnsupported.
var (
	ErrUnavailable    = transport.ErrUnavailable    // a broken link or an election, which passes
	ErrUnreachable    = transport.ErrUnreachable    // no broker answers; also ErrUnavailable
	ErrInvalidURL     = transport.ErrInvalidURL     // a URL that cannot be used
	ErrTLS            = transport.ErrTLS            // a refused certificate or failed handshake
	ErrAuthentication = transport.ErrAuthentication // a refused login
	ErrVirtualHost    = transport.ErrVirtualHost    // one that is missing, down or closed to the user
	ErrAccessDenied   = transport.ErrAccessDenied   // a missing permission
	ErrStreamNotFound = transport.ErrStreamNotFound // a name that belongs to no stream
	ErrNotStream      = transport.ErrNotStream      // an ordinary queue; also ErrStreamNotFound
	ErrConflict       = transport.ErrConflict       // the stream exists with other settings
	ErrInvalidConfig  = transport.ErrInvalidConfig  // a name or setting that is out of range
	ErrInvalidMessage = transport.ErrInvalidMessage // a *MessageError; the producer carries on
	ErrTooLarge       = transport.ErrTooLarge       // past a size limit; also ErrInvalidMessage
	ErrBrokerLimit    = transport.ErrBrokerLimit    // the broker's limit is lower; the producer stops
	ErrUnreadable     = transport.ErrUnreadable     // stored data that cannot be delivered
	ErrClosed         = transport.ErrClosed         // a call after Close
)

var (
	// ErrQueueLimit is a stream that the broker has no room for, as under max-queues.
	// It is also ErrInvalidConfig.
	ErrQueueLimit = transport.ErrQueueLimit
	// ErrConnectionLimit is a connection or channel over the broker's limit, such as
	// max-connections. It is also ErrUnavailable.
	ErrConnectionLimit = transport.ErrConnectionLimit
	// ErrUndeliverable is a producer that stopped because its link broke every time
	// that it sent the same messages.
	ErrUndeliverable = errors.New("the broker does not take the messages")
	// ErrSequence is a named producer's message whose Sequence does not rise. It
	// is also ErrInvalidMessage. A handler that is retried may repeat its own messages, if
	// it publishes with the context that it was given. They are skipped.
	ErrSequence = fmt.Errorf("%w, out of sequence", ErrInvalidMessage)
	// ErrNameTaken is an Exclusive producer that stopped because another has taken
	// its Name. Over AMQP every named producer is exclusive.
	ErrNameTaken = sequence.ErrSuperseded
	// ErrExpired is a reader whose next messages retention may have removed.
	ErrExpired = cursor.ErrExpired
	// ErrRecreated is a reader whose place belongs to an earlier stream of the
	// same name.
	ErrRecreated = cursor.ErrRecreated
	// ErrFenced is a reader whose checkpoint someone else has moved or taken over.
	ErrFenced = offsets.ErrFenced
	// ErrErased is a reader's checkpoint, or a named producer's sequence, that a
	// retention policy on the runnel.* streams has removed.
	ErrErased = offsets.ErrErased
	// ErrMixedGroup is a single active reader whose group is running on another
	// transport. The two cannot see each other's election.
	ErrMixedGroup = group.ErrMixed
	// ErrCrashed is what the failure policy gets for a message that has reached
	// ReaderConfig.MaxCrashes.
	ErrCrashed = errors.New("the process died while it handled this message")
	// ErrRunning is a second Messages, Run or RunBatches at the same time.
	ErrRunning = errors.New("the reader is already running")
)

func invalidConfig(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidConfig, fmt.Sprintf(format, args...))
}

const maxNameBytes = 255

// checkName refuses what the broker would refuse, or quietly change.
func checkName(what, name string) error {
	switch {
	case name == "" || len(name) > maxNameBytes:
		return invalidConfig("%s must have 1 to %d bytes, not %d", what, maxNameBytes, len(name))
	case !utf8.ValidString(name) || strings.ContainsAny(name, "\x00\r\n"):
		return invalidConfig("%s %q must be UTF-8 without NUL or line breaks", what, name)
	}
	return nil
}

func checkStreamName(name string) error {
	if strings.HasPrefix(name, "amq.") {
		return invalidConfig(`a stream name must not start with "amq."`)
	}
	return checkName("a stream name", name)
}

// during puts the operation before its error, if there is one.
func during(operation, stream string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", operation, stream, err)
}
