// Package envelope lets messages share their envelopes, and names the fields of one.
package envelope

import (
	"time"

	"github.com/runnel/runnel/transport"
)

// Of returns a copy of m's envelope, which is zero if it has none.
func Of(m *transport.Message) transport.Envelope {
	if m.Envelope == nil {
		return transport.Envelope{}
	}
	return *m.Envelope
}

// New returns a pointer to a copy of e, or nil if e is zero.
func New(e *transport.Envelope) *transport.Envelope {
	if *e == (transport.Envelope{}) {
		return nil
	}
	return new(*e)
}

// Cache gives a run of messages with equal envelopes the same one. The zero value is
// ready for use by one goroutine.
type Cache struct{ last *transport.Envelope }

// Share is like New.
func (c *Cache) Share(e *transport.Envelope) *transport.Envelope {
	if c.last == nil || *c.last != *e {
		c.last = New(e)
	}
	return c.last
}

// Stamp sets the time at which messages were stored.
func Stamp(messages []transport.Message, storedAt time.Time) {
	var plain, stamped *transport.Envelope
	for i := range messages {
		m := &messages[i]
		if stamped == nil || m.Envelope != plain {
			plain, stamped = m.Envelope, new(Of(m))
			stamped.StoredAt = storedAt
		}
		m.Envelope = stamped
	}
}

// Text is a field that is a string, with its name in stored formats and in JSON.
type Text struct {
	Name  string
	Value *string
}

// Texts returns the fields of e that are strings.
func Texts(e *transport.Envelope) [7]Text {
	return [...]Text{
		{"exchange", &e.Exchange}, {"routing_key", &e.RoutingKey}, {"reply_to", &e.ReplyTo}, {"subject", &e.Subject},
		{"to", &e.To}, {"user_id", &e.UserID}, {"reply_to_group_id", &e.ReplyToGroupID},
	}
}
