package transport

import "time"

// Envelope tells how a message was addressed and stored. Messages share one, so never
// change one that a reader has delivered: change a copy.
//
// A producer stores it with the message, but for StoredAt, and does not act on it.
type Envelope struct {
	// Exchange and RoutingKey are what the message was published with. Both are empty if
	// it was published straight to the stream.
	Exchange   string
	RoutingKey string
	ReplyTo    string
	// Subject and To are properties of AMQP 1.0.
	Subject string
	To      string
	// UserID is the publisher's claim, which the broker checks only over AMQP and not on a copy.
	UserID string

	// A stream ignores Priority, TTL and ExpiresAt. The times are in whole milliseconds.
	Priority  uint8
	TTL       time.Duration
	ExpiresAt time.Time
	// GroupSequence and ReplyToGroupID are properties of AMQP 1.0, whose group id is AppID.
	GroupSequence  uint32
	ReplyToGroupID string

	// StoredAt is when the broker stored the message, to the millisecond and in UTC. It
	// is set only for a reader that asks, and only if the protocol tells it.
	StoredAt time.Time
}

var noEnvelope Envelope

func (m *Message) envelope() *Envelope {
	if m.Envelope == nil {
		return &noEnvelope
	}
	return m.Envelope
}

// Exchange returns that field of the Envelope, or "" if there is none.
func (m *Message) Exchange() string { return m.envelope().Exchange }

// RoutingKey returns that field of the Envelope, or "" if there is none.
func (m *Message) RoutingKey() string { return m.envelope().RoutingKey }

// ReplyTo returns that field of the Envelope, or "" if there is none.
func (m *Message) ReplyTo() string { return m.envelope().ReplyTo }

// Subject returns that field of the Envelope, or "" if there is none.
func (m *Message) Subject() string { return m.envelope().Subject }

// StoredAt returns that field of the Envelope, or the zero time if there is none.
func (m *Message) StoredAt() time.Time { return m.envelope().StoredAt }
