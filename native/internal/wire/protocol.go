// Package wire reads and writes the frames of the RabbitMQ stream protocol, as
// specified in deps/rabbitmq_stream/docs/PROTOCOL.adoc of rabbitmq-server.
package wire

import (
	"fmt"
	"time"
)

// Key identifies a command.
type Key uint16

// Response is the bit that turns a request's key into that of its reply.
const Response Key = 0x8000

// The commands that this client uses.
const (
	DeclarePublisher  Key = 0x01
	Publish           Key = 0x02
	PublishConfirm    Key = 0x03
	PublishError      Key = 0x04
	QuerySequence     Key = 0x05
	DeletePublisher   Key = 0x06
	Subscribe         Key = 0x07
	Deliver           Key = 0x08
	Credit            Key = 0x09
	StoreOffset       Key = 0x0a
	QueryOffset       Key = 0x0b
	Unsubscribe       Key = 0x0c
	Create            Key = 0x0d
	Delete            Key = 0x0e
	Metadata          Key = 0x0f
	MetadataUpdate    Key = 0x10
	PeerProperties    Key = 0x11
	SASLHandshake     Key = 0x12
	SASLAuthenticate  Key = 0x13
	Tune              Key = 0x14
	Open              Key = 0x15
	Close             Key = 0x16
	Heartbeat         Key = 0x17
	Route             Key = 0x18
	Partitions        Key = 0x19
	ConsumerUpdate    Key = 0x1a
	CommandVersions   Key = 0x1b
	StreamStats       Key = 0x1c
	CreateSuperStream Key = 0x1d
	DeleteSuperStream Key = 0x1e
)

// Code is the outcome that a reply reports.
type Code uint16

// The codes that this client tells apart.
const (
	OK                  Code = 0x01
	StreamDoesNotExist  Code = 0x02
	StreamAlreadyExists Code = 0x05
	StreamNotAvailable  Code = 0x06
	LoopbackOnly        Code = 0x0b
	VirtualHostRefused  Code = 0x0c
	FrameTooLarge       Code = 0x0e
	InternalError       Code = 0x0f
	AccessRefused       Code = 0x10
	PreconditionFailed  Code = 0x11
	NoSuchPublisher     Code = 0x12
	NoOffset            Code = 0x13
)

func (c Code) String() string {
	switch c {
	case StreamNotAvailable:
		return "the stream has no leader, or no replica on this node; its nodes may be down or drained"
	case InternalError:
		return "internal broker error"
	case PreconditionFailed:
		return "precondition failed"
	case NoSuchPublisher:
		return "the broker dropped the publisher"
	}
	return fmt.Sprintf("stream protocol code %d", uint16(c))
}

// The kinds of offset specification in Subscribe.
const (
	OffsetFirst uint16 = iota + 1
	OffsetLast
	OffsetNext
	OffsetAbsolute
	OffsetTimestamp
)

// The protocol announces neither a commit nor a stored offset, so clients poll.
const (
	FirstPoll    = time.Millisecond       // doubles with each try
	MaxProbePoll = 100 * time.Millisecond // each try costs a subscription
	CommitPoll   = 2 * time.Millisecond   // each try is one cheap request
)
