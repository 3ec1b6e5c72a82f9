package amqp

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/envelope"
	"github.com/runnel/runnel/transport"
)

const offsetHeader = "x-stream-offset"

// toPublishing converts all but the body.
func toPublishing(m *transport.Message) amqp091.Publishing {
	p := amqp091.Publishing{
		MessageId:       m.ID,
		CorrelationId:   m.CorrelationID,
		ContentType:     m.ContentType,
		ContentEncoding: m.ContentEncoding,
		Type:            m.Type,
		AppId:           m.AppID,
		Timestamp:       m.Time,
		ReplyTo:         m.ReplyTo(),
	}
	set := func(key string, value any) {
		if p.Headers == nil {
			p.Headers = make(amqp091.Table, len(m.Headers))
		}
		p.Headers[key] = value
	}
	for key, value := range m.Headers {
		set(key, libraryValue(value))
	}
	if m.Key != "" {
		set(transport.KeyHeader, m.Key)
	}
	if m.Filter != "" {
		set(transport.FilterHeader, m.Filter)
	}
	if m.Producer != "" {
		set(transport.ProducerHeader, m.Producer)
	}
	if m.Sequence != 0 {
		set(transport.SequenceHeader, int64(m.Sequence))
	}
	return p
}

// libraryValue returns a copy of a header's value, in the library's own types.
func libraryValue(value any) any {
	switch v := value.(type) {
	case int:
		return int64(v) // the library would cut it to 32 bits
	case []byte:
		return bytes.Clone(v)
	case []any:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = libraryValue(element)
		}
		return list
	case map[string]any:
		table := make(amqp091.Table, len(v))
		for key, element := range v {
			table[key] = libraryValue(element)
		}
		return table
	}
	return value
}

func offsetOf(d *amqp091.Delivery) uint64 {
	offset, _ := d.Headers[offsetHeader].(int64)
	return uint64(offset)
}

func fromDelivery(stream string, d *amqp091.Delivery) transport.Message {
	m := transport.Message{
		Body:            d.Body,
		Stream:          stream,
		Offset:          offsetOf(d),
		ID:              d.MessageId,
		CorrelationID:   d.CorrelationId,
		ContentType:     d.ContentType,
		ContentEncoding: d.ContentEncoding,
		Type:            d.Type,
		AppID:           d.AppId,
	}
	if d.RoutingKey != stream || len(d.Exchange)|len(d.ReplyTo)|len(d.UserId)|len(d.Expiration) != 0 || d.Priority != 0 {
		m.Envelope = envelopeOf(stream, d)
	}
	if !d.Timestamp.IsZero() {
		m.Time = d.Timestamp.UTC()
	}
	if d.Type == "amqp-1.0" { // the broker left the body and the footer encoded
		m.Type, _ = d.Headers["x-basic-type"].(string)
		var sections transport.Message
		new(amqp10.Decoder).Decode(d.Body, &sections)
		m.Body, m.Headers, m.Partial = sections.Body, sections.Headers, sections.Partial // a footer is a header
	}
	if len(m.Body) == 0 {
		m.Body = nil
	}
	if len(d.Headers) > 1 { // the offset is always there
		for key, value := range d.Headers {
			if !transport.BrokerHeader(key) && !setHeader(&m, key, value) {
				m.Partial = true
			}
		}
	}
	return m
}

func envelopeOf(stream string, d *amqp091.Delivery) *transport.Envelope {
	e := transport.Envelope{ReplyTo: d.ReplyTo, UserID: d.UserId, Priority: d.Priority}
	if d.Exchange != "" || d.RoutingKey != stream {
		e.Exchange, e.RoutingKey = d.Exchange, d.RoutingKey
	}
	if ttl, err := strconv.ParseUint(d.Expiration, 10, 32); err == nil { // as the broker stores it
		e.TTL = time.Duration(ttl) * time.Millisecond
	}
	return envelope.New(&e)
}

func setHeader(m *transport.Message, key string, value any) (ok bool) {
	switch key {
	case transport.KeyHeader:
		m.Key, ok = value.(string)
	case transport.FilterHeader:
		m.Filter, ok = value.(string)
	case transport.ProducerHeader:
		m.Producer, ok = value.(string)
	case transport.SequenceHeader:
		sequence, isInt := value.(int64)
		m.Sequence, ok = uint64(max(sequence, 0)), isInt && sequence >= 0
	default:
		if value, ok = plainValue(value); ok {
			if m.Headers == nil {
				m.Headers = map[string]any{}
			}
			m.Headers[key] = value
		}
	}
	return ok
}

func finite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

// plainValue replaces the library's own types, in place.
func plainValue(value any) (plain any, ok bool) {
	switch v := value.(type) {
	case time.Time:
		return v.UTC(), true
	case float32:
		return v, finite(float64(v))
	case float64:
		return v, finite(v)
	case amqp091.Decimal:
		return nil, false
	case amqp091.Table:
		for key := range v {
			if v[key], ok = plainValue(v[key]); !ok {
				return nil, false
			}
		}
		return map[string]any(v), true
	case []any:
		for i := range v {
			if v[i], ok = plainValue(v[i]); !ok {
				return nil, false
			}
		}
	}
	return value, true
}
