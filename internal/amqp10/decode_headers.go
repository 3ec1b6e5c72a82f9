package amqp10

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"github.com/runnel/runnel/transport"
)

// decodeHeaders reads message annotations or application properties. An AMQP
// 0-9-1 reader sees the two merged, so our own fields are recognized in both.
func (d *Decoder) decodeHeaders(section byte, content item, m *transport.Message) {
	count, pairs, ok := content.elements(codeMap8)
	if !ok && content.code != codeNull {
		m.Partial = true
	}
	const smallestPair, largestHint = 3, 64
	sizeHint := min(int(count/2), len(pairs)/smallestPair, largestHint)

	var exchange, routingKey item
	for len(pairs) > 0 {
		key, length := scanShort(pairs)
		if length == malformed {
			if key, length = scan(pairs); length == malformed {
				m.Partial = true
				return
			}
		}
		pairs = pairs[length:]
		value, length := scanShort(pairs)
		if length == malformed {
			if value, length = scan(pairs); length == malformed {
				m.Partial = true
				return
			}
		}
		pairs = pairs[length:]

		if !key.isText() || len(key.data) > maxShortString {
			m.Partial = true
			continue
		}
		switch string(key.data) {
		case exchangeAnnotation:
			exchange = value
		case routingKeyAnnotation:
			routingKey = value
		case transport.KeyHeader:
			m.Key = d.text(value, m)
		case transport.ProducerHeader:
			m.Producer = d.text(value, m)
		case transport.FilterHeader:
			m.Filter = d.text(value, m)
		case transport.SequenceHeader:
			m.Sequence = decodeSequence(value, m)
		case priorityAnnotation, expirationAnnotation:
			d.decodeOldAnnotation(value)
		case typeAnnotation:
			if section == sectionAnnotations {
				m.Type = d.text(value, m)
			}
		default:
			d.decodeHeader(section, d.texts.text(key.data), value, m, sizeHint)
		}
	}
	d.decodeRoute(exchange, routingKey, m)
}

func decodeSequence(value item, m *transport.Message) uint64 {
	if sequence, ok := value.long(); ok && sequence >= 0 {
		return uint64(sequence)
	}
	// The broker turns a ulong into a long for AMQP 0-9-1.
	if sequence, ok := value.ulong(); ok && sequence <= math.MaxInt64 {
		return sequence
	}
	m.Partial = true
	return 0
}

func (d *Decoder) decodeHeader(section byte, name string, encoded item, m *transport.Message, sizeHint int) {
	prefixed := strings.HasPrefix(name, annotationPrefix)
	if prefixed && transport.BrokerHeader(name) {
		return
	}
	value, ok := d.value(encoded, MaxDepth)
	if !ok || section == sectionAnnotations && !prefixed {
		m.Partial = true
		return
	}
	if section == sectionAnnotations {
		name, value = annotationAsHeader(name, value, encoded)
	}
	setHeader(m, name, value, sizeHint)
}

func setHeader(m *transport.Message, name string, value any, sizeHint int) {
	if m.Headers == nil {
		m.Headers = make(map[string]any, sizeHint)
	}
	m.Headers[name] = value
}

// annotationAsHeader renames the annotations that the broker renames for AMQP
// 0-9-1.
func annotationAsHeader(name string, value any, encoded item) (string, any) {
	switch name {
	case "x-cc":
		return "CC", value
	case "x-opt-rabbitmq-received-time":
		if encoded.code == codeTimestamp {
			return "timestamp_in_ms", int64(binary.BigEndian.Uint64(encoded.data))
		}
	case "x-opt-deaths":
		if deaths, ok := value.([]any); ok {
			for _, death := range deaths {
				if record, ok := death.(map[string]any); ok {
					convertDeath(record)
				}
			}
			return "x-death", deaths
		}
	}
	return name, value
}

// convertDeath gives a dead-lettering record the keys and types of x-death.
func convertDeath(record map[string]any) {
	if count, ok := record["count"].(uint64); ok {
		record["count"] = int64(count)
	}
	if first, ok := record["first-time"]; ok {
		record["time"] = first
	}
	if ttl, ok := record["ttl"].(uint32); ok {
		record["original-expiration"] = strconv.FormatUint(uint64(ttl), 10)
	}
	delete(record, "first-time")
	delete(record, "last-time")
	delete(record, "ttl")
}
