package amqp10

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/runnel/runnel/transport"
)

func (d *Decoder) decodeProperties(content item, m *transport.Message) {
	_, fields, ok := content.elements(codeList8)
	if !ok && content.code != codeNull {
		m.Partial = true
	}
	for position := 0; len(fields) > 0 && position <= propertyReplyToGroupID; position++ {
		if fields[0] == codeNull {
			fields = fields[1:]
			continue
		}
		field, length := scan(fields)
		if length == malformed {
			m.Partial = true
			return
		}
		fields = fields[length:]

		switch position {
		case propertyMessageID:
			m.ID = decodeID(field, "x-message-id", m)
		case propertyCorrelationID:
			m.CorrelationID = decodeID(field, "x-correlation-id", m)
		case propertyContentType:
			m.ContentType = d.shortText(field, m)
		case propertyContentEncoding:
			m.ContentEncoding = d.shortText(field, m)
		case propertyGroupID:
			m.AppID = d.shortText(field, m)
		case propertyCreationTime:
			if field.code == codeTimestamp {
				m.Time = wholeSeconds(field.data)
			} else {
				m.Partial = true
			}
		default:
			d.decodeEnvelopeProperty(position, field, m)
		}
	}
}

// decodeID returns an id as text. One that is binary or too long goes into the
// header where the broker puts it for AMQP 0-9-1. Ids seldom repeat, so they
// bypass the cache.
func decodeID(id item, header string, m *transport.Message) string {
	switch {
	case id.isBinary():
		setHeader(m, header, bytes.Clone(id.data), 1)
	case id.isText() && len(id.data) > maxShortString:
		setHeader(m, header, string(id.data), 1)
	case id.isText():
		return string(id.data)
	case id.code == codeUUID:
		uuid := [16]byte(id.data)
		return fmt.Sprintf("urn:uuid:%x-%x-%x-%x-%x", uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:])
	default:
		if number, ok := id.ulong(); ok {
			return strconv.FormatUint(number, 10)
		}
		m.Partial = true
	}
	return ""
}

func (d *Decoder) shortText(field item, m *transport.Message) string {
	if len(field.data) > maxShortString {
		m.Partial = true
		return ""
	}
	return d.text(field, m)
}

// text returns a field that should be text, and marks m if it is not.
func (d *Decoder) text(field item, m *transport.Message) string {
	if !field.isText() {
		m.Partial = true
		return ""
	}
	return d.texts.text(field.data)
}
