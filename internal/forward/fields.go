package forward

import (
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/internal/envelope"
	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/transport"
)

// query is the value of portable.FieldsHeader, in the form of a URL's query. As plain
// text under a plain key, it passes through a release that does not know it.
type query []byte

// hasHeaders is the field which says that there is an exactHeader.
const hasHeaders = "headers"

func (q *query) add(name, value string) {
	if len(*q) == 0 {
		*q = append(make(query, 0, 128), portable.FieldsVersion...)
	} else {
		*q = append(*q, '&')
	}
	*q = append(append(append(*q, name...), '='), url.QueryEscape(value)...)
}

func (q *query) addNumber(name string, n int64) { q.add(name, strconv.FormatInt(n, 10)) }

// Properties returns the fields of m that are strings and that a sender sets.
func Properties(m *transport.Message) [8]envelope.Text {
	return [...]envelope.Text{
		{Name: "key", Value: &m.Key}, {Name: "filter", Value: &m.Filter},
		{Name: "id", Value: &m.ID}, {Name: "correlation_id", Value: &m.CorrelationID},
		{Name: "content_type", Value: &m.ContentType}, {Name: "content_encoding", Value: &m.ContentEncoding},
		{Name: "type", Value: &m.Type}, {Name: "app_id", Value: &m.AppID},
	}
}

func isPortable(property, text string) bool {
	switch property {
	case "id", "correlation_id":
		return portable.IDFault(text) == ""
	case "content_type", "content_encoding":
		return portable.SymbolFault(text) == ""
	case "type":
		return portable.TypeFault(text) == ""
	}
	return portable.ShortFault(text) == ""
}

// isUUID reports whether an id is spelt as the broker spells a UUID, so that its rewriting
// changes nothing.
func isUUID(id string) bool {
	const shape = "00000000-0000-0000-0000-000000000000"
	id, prefixed := strings.CutPrefix(id, "urn:uuid:")
	return prefixed && shape == strings.Map(func(r rune) rune {
		if '0' <= r && r <= '9' || 'a' <= r && r <= 'f' {
			return '0'
		}
		return r
	}, id)
}

// takeFields returns the fields of m that are not portable, and leaves it only what is
// safe to store.
func takeFields(m *transport.Message) (q query) {
	if m.Envelope != nil {
		e := *m.Envelope
		q.addEnvelope(&e)
		m.Envelope = visible(&e)
	}
	for _, p := range Properties(m) {
		if text := *p.Value; text != "" && !isPortable(p.Name, text) && !isUUID(text) {
			q.add(p.Name, text)
			*p.Value = ""
		}
	}
	if !m.Time.IsZero() && portable.TimeFault(m.Time) != "" {
		q.addNumber("time", m.Time.Unix())
		m.Time = time.Time{}
	}
	if m.Partial && m.Stream != "" {
		q.add("partial", "1")
	}
	return q
}

func (q *query) addEnvelope(e *transport.Envelope) {
	for _, field := range envelope.Texts(e) {
		if *field.Value != "" {
			q.add(field.Name, *field.Value)
		}
	}
	if e.Priority != 0 {
		q.addNumber("priority", int64(e.Priority))
	}
	if e.TTL != 0 {
		q.addNumber("ttl_ms", e.TTL.Milliseconds())
	}
	if !e.ExpiresAt.IsZero() {
		q.addNumber("expires_at", e.ExpiresAt.UnixMilli())
	}
	if e.GroupSequence != 0 {
		q.addNumber("group_sequence", int64(e.GroupSequence))
	}
}

// visible returns the part of an envelope that may also go where other clients look for it.
func visible(e *transport.Envelope) *transport.Envelope {
	var v transport.Envelope
	if portable.ShortFault(e.Exchange) == "" && portable.ShortFault(e.RoutingKey) == "" {
		v.Exchange, v.RoutingKey = e.Exchange, e.RoutingKey
	}
	// The broker refuses this address from a channel that does not consume from it.
	if portable.ShortFault(e.ReplyTo) == "" && e.ReplyTo != "amq.rabbitmq.reply-to" {
		v.ReplyTo = e.ReplyTo
	}
	if portable.ShortFault(e.Subject) == "" {
		v.Subject = e.Subject
	}
	return envelope.New(&v)
}

// restoreFields prefers the original's route to any that the copy has taken since.
func restoreFields(m *transport.Message, fields string) (headersToo bool) {
	e := envelope.Of(m)
	e.Exchange, e.RoutingKey = "", ""
	for field := range strings.SplitSeq(fields, "&") {
		name, escaped, _ := strings.Cut(field, "=")
		value, err := url.QueryUnescape(escaped)
		switch {
		case name == hasHeaders:
			headersToo = true
		case name == "partial", err != nil, !setText(m, &e, name, value) && !setNumber(m, &e, name, value):
			m.Partial = true
		}
	}
	if e.Exchange == "" && e.RoutingKey == "" {
		e.Exchange, e.RoutingKey = m.Exchange(), m.RoutingKey()
	}
	m.Envelope = envelope.New(&e)
	return headersToo
}

func setText(m *transport.Message, e *transport.Envelope, name, value string) bool {
	addresses, properties := envelope.Texts(e), Properties(m)
	for _, fields := range [...][]envelope.Text{addresses[:], properties[:]} {
		for _, field := range fields {
			if field.Name == name {
				*field.Value = value
				return true
			}
		}
	}
	return false
}

func setNumber(m *transport.Message, e *transport.Envelope, name, value string) bool {
	n, err := strconv.ParseInt(value, 10, 64)
	switch {
	case err != nil:
		return false
	case name == "time":
		m.Time = time.Unix(n, 0).UTC()
	case name == "priority" && n == int64(uint8(n)):
		e.Priority = uint8(n)
	case name == "ttl_ms" && n == (time.Duration(n)*time.Millisecond).Milliseconds():
		e.TTL = time.Duration(n) * time.Millisecond
	case name == "expires_at":
		e.ExpiresAt = time.UnixMilli(n).UTC()
	case name == "group_sequence" && n == int64(uint32(n)):
		e.GroupSequence = uint32(n)
	default:
		return false
	}
	return true
}
