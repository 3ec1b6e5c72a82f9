package transport

import (
	"bytes"
	"maps"
	"time"
)

// Message is what a stream stores: the subset of AMQP that is the same whichever
// protocol wrote it and whichever reads it.
//
// The string fields hold up to 255 bytes of UTF-8 without NUL. Another client's message
// may be outside the limits given here, and can be sent on as long as it keeps its Stream.
type Message struct {
	// Body holds up to MaxBodyBytes. An empty one is delivered as nil.
	Body []byte
	// Headers is nil when there are none. A key has 1 to 255 bytes, and is not one
	// that Runnel or the broker reserves, such as "CC" or "x-death". A value is nil, a bool, an
	// int8, int16, int32 or int64, a uint8, uint16 or uint32, a finite float32
	// or float64, a time.Time (delivered in whole seconds and UTC), or a string
	// of up to 4096 bytes of UTF-8 without NUL. An int is delivered as an int64.
	//
	// Messages from other clients may bring any key and any string, and values of
	// type uint64, []byte, []any and map[string]any.
	Headers map[string]any

	// Stream and Offset tell where a delivered message is stored. Stream is the
	// partition, in a super stream. Neither is stored when sending.
	Stream string
	Offset uint64
	// Index is a delivered message's place in its bundle, from 0. The messages of a
	// bundle share an Offset. It is ignored when sending.
	Index int

	// Key chooses the partition of a super stream.
	Key string
	// Filter is a label that readers can select by.
	Filter string
	// Sequence is the number that a named producer's caller gives the message.
	Sequence uint64
	// Producer is the name of the producer that stored the message, if it
	// deduplicates. It is ignored when sending.
	Producer string

	// ID and CorrelationID must not start with "urn:uuid:", which the broker
	// rewrites.
	ID            string
	CorrelationID string
	// ContentType and ContentEncoding are ASCII.
	ContentType     string
	ContentEncoding string
	// Type must not be "amqp-1.0", which the broker reserves.
	Type  string
	AppID string
	// Time is the sender's own timestamp, from 1970 to 9999. It is delivered in
	// whole seconds and UTC.
	Time time.Time

	// Envelope is nil for most messages. The methods Exchange, RoutingKey, ReplyTo,
	// Subject and StoredAt read it without a check for that.
	Envelope *Envelope

	// Partial marks a message from another client that could not be decoded in
	// full. If its body is not plain bytes or text, Body holds it undecoded. A
	// forwarded copy keeps the mark.
	Partial bool
}

// Clone returns a copy that shares no body or header map with m. The copy stays
// valid when buffers are reused, and does not keep the rest of a chunk alive.
func (m *Message) Clone() *Message {
	clone := *m
	clone.Body = bytes.Clone(m.Body)
	clone.Headers = maps.Clone(m.Headers)
	return &clone
}

// The fields that AMQP has no place for travel under these names: as headers in
// AMQP 0-9-1, which the broker stores as AMQP 1.0 message annotations. A backend
// sends any other "x-" key of Headers the same way, and delivers it in Headers.
const (
	KeyHeader      = "x-runnel-key"      // a string
	ProducerHeader = "x-runnel-producer" // a string
	SequenceHeader = "x-runnel-sequence" // an int64
	FilterHeader   = "x-stream-filter-value"
)

// BrokerHeader reports whether the broker adds a header of this name in the
// course of routing or converting a message. Backends leave those out of
// Headers, since they differ by protocol.
func BrokerHeader(name string) bool {
	switch name {
	case "x-exchange", "x-routing-key", "x-stream-offset",
		"x-basic-type", "x-basic-delivery-mode", "x-basic-priority", "x-basic-expiration",
		"x-amqp-1.0-properties", "x-amqp-1.0-app-properties", "x-amqp-1.0-message-annotations":
		return true
	}
	return false
}
