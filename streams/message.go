package streams

import (
	"github.com/runnel/runnel/internal/republish"
	"github.com/runnel/runnel/internal/split"
	"github.com/runnel/runnel/transport"
)

// Message is what a stream stores. Its fields are:
//
//	Body    []byte         // up to MaxBodyBytes, or more with ProducerConfig.Split
//	Headers map[string]any // nil, bools, numbers, strings and times
//
//	Key      string // chooses the partition of a super stream
//	Filter   string // a label that readers can select by
//	Sequence uint64 // the number that a named producer's caller gives it
//
//	ID              string
//	CorrelationID   string
//	ContentType     string
//	ContentEncoding string
//	Type            string
//	AppID           string
//	Time            time.Time // the sender's own, cut to whole seconds
//
//	Envelope *Envelope // the routing key, reply-to and the like, or nil
//
// A reader also sets these, and they need not be cleared to send a message on:
//
//	Stream   string // the stream or partition that holds it
//	Offset   uint64 // its place there
//	Index    int    // its place in a bundle, whose messages share an Offset
//	Producer string // the name of a producer that deduplicates
//	Partial  bool   // another client's message could not be decoded in full
//
// Its method Clone makes a copy to keep, and Validate tells whether it can be
// sent. [transport.Message] has the limits of each field.
type Message = transport.Message

// Envelope tells how a message was addressed and stored. Its main fields are also
// methods of Message, which work without one:
//
//	Exchange   string
//	RoutingKey string
//	ReplyTo    string
//	Subject    string
//	StoredAt   time.Time // with ReaderConfig.StoredAt
//
// Messages share one, so change only a copy. [transport.Envelope] has all fields.
type Envelope = transport.Envelope

// MessageError names the part of a message that is refused. Its fields are:
//
//	Field  string // a field of Message, or Headers["name"]
//	Reason string
//	Err    error // ErrInvalidMessage, or a special case of it
type MessageError = transport.MessageError

// DroppedHeader is on a parked or rejected copy that had no room for all of the
// original. It counts and names what was left out.
const DroppedHeader = republish.DroppedHeader

// The limits on a message's body, without and with ProducerConfig.Split.
const (
	MaxBodyBytes      = transport.MaxBodyBytes
	MaxSplitBodyBytes = split.MaxBodyBytes
)

// Compression is a codec for ProducerConfig.Compression.
type Compression = transport.Compression

// The codecs that RabbitMQ's stream clients share.
const (
	NoCompression = transport.NoCompression
	Gzip          = transport.Gzip
	Snappy        = transport.Snappy
	LZ4           = transport.LZ4
	Zstd          = transport.Zstd
)
