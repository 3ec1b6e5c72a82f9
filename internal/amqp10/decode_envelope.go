package amqp10

import (
	"encoding/binary"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/transport"
)

// edit returns the envelope of the current message.
func (d *Decoder) edit() *transport.Envelope {
	if !d.enveloped {
		d.envelope, d.enveloped = transport.Envelope{}, true
	}
	return &d.envelope
}

// decodeRoute takes the broker's two annotations. Every AMQP 0-9-1 message has them,
// and they say nothing if it was published straight to the stream.
func (d *Decoder) decodeRoute(exchange, key item, m *transport.Message) {
	if len(exchange.data) == 0 && (key.code == 0 || string(key.data) == m.Stream) {
		return
	}
	e := d.edit()
	e.Exchange, e.RoutingKey = d.address(exchange, m), m.Stream // as the broker has it without a key
	if key.code != 0 {
		e.RoutingKey = d.address(key, m)
	}
}

// decodeHeaderSection reads the priority and the time to live. Its other fields are about
// one delivery from a queue.
func (d *Decoder) decodeHeaderSection(content item) {
	_, fields, _ := content.elements(codeList8)
	for position := 0; len(fields) > 0 && position <= headerTTL; position++ {
		if fields[0]>>4 == codeNull>>4 { // null, a bool or 0
			fields = fields[1:]
			continue
		}
		field, length := scan(fields)
		if length == malformed {
			return
		}
		fields = fields[length:]
		if position == headerPriority && field.code == codeUbyte {
			d.edit().Priority = field.data[0]
		} else if ttl, ok := field.uint(); ok && position == headerTTL {
			d.edit().TTL = time.Duration(ttl) * time.Millisecond
		}
	}
}

// decodeOldAnnotation reads a priority or an expiration as RabbitMQ 3.12 stored them,
// which is as a byte and as text.
func (d *Decoder) decodeOldAnnotation(value item) {
	if value.code == codeUbyte {
		d.edit().Priority = value.data[0]
	} else if ttl, err := strconv.ParseUint(string(value.data), 10, 32); err == nil && value.isText() {
		d.edit().TTL = time.Duration(ttl) * time.Millisecond
	}
}

// decodeEnvelopeProperty reads one of the properties that Message has no field for.
func (d *Decoder) decodeEnvelopeProperty(position int, field item, m *transport.Message) {
	e, ok := d.edit(), true
	switch position {
	case propertyUserID:
		e.UserID = d.address(field, m)
	case propertyTo:
		e.To = d.address(field, m)
	case propertySubject:
		e.Subject = d.address(field, m)
	case propertyReplyTo:
		e.ReplyTo = queueName(d.address(field, m))
	case propertyReplyToGroupID:
		e.ReplyToGroupID = d.address(field, m)
	case propertyExpiryTime:
		if ok = field.code == codeTimestamp; ok {
			e.ExpiresAt = time.UnixMilli(int64(binary.BigEndian.Uint64(field.data))).UTC()
		}
	case propertyGroupSequence:
		e.GroupSequence, ok = field.uint()
	}
	if !ok {
		m.Partial = true
	}
}

// address returns a field that should be text or bytes, and marks m if it is something else.
func (d *Decoder) address(field item, m *transport.Message) string {
	if field.isText() || field.isBinary() {
		return d.texts.text(field.data)
	}
	if field.code != 0 && field.code != codeNull {
		m.Partial = true
	}
	return ""
}

// queueName undoes what RabbitMQ 4 does to the reply-to of AMQP 0-9-1.
func queueName(address string) string {
	if escaped, isQueue := strings.CutPrefix(address, "/queues/"); isQueue {
		if name, err := url.PathUnescape(escaped); err == nil {
			return name
		}
	}
	return address
}

func (it item) uint() (uint32, bool) {
	switch it.code {
	case codeUint0:
		return 0, true
	case codeSmallUint:
		return uint32(it.data[0]), true
	case codeUint:
		return binary.BigEndian.Uint32(it.data), true
	}
	return 0, false
}
