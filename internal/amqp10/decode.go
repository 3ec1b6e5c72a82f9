package amqp10

import (
	"bytes"
	"encoding/binary"

	"github.com/runnel/runnel/internal/envelope"
	"github.com/runnel/runnel/transport"
)

// Decoder decodes messages, and remembers short strings so that those which
// repeat cost no allocation. The zero value is ready for use by one goroutine.
type Decoder struct {
	// HeaderBytes adds up roughly the memory for the header values decoded, which can
	// be many times their encoding. The caller may reset it.
	HeaderBytes int

	texts      textCache
	valuesLeft int // for the current message

	envelope  transport.Envelope // of the current message, if enveloped
	enveloped bool
	envelopes envelope.Cache
}

// Decode fills in m, which must be zero apart from Stream and Offset. It accepts
// any input, and sets Partial if something was lost.
//
// Body points into data unless several data sections had to be joined. Nothing
// else does. There may be 65,536 header values, nested up to 32 levels deep. An array
// of zero-width elements may have 4 of them, and memory use is proportional to len(data).
func (d *Decoder) Decode(data []byte, m *transport.Message) {
	// Most messages are nothing but one data section.
	const dataSection = codeSmallUlong<<16 | sectionData<<8
	if size := len(data); size > 8 {
		switch opening := binary.BigEndian.Uint32(data); {
		case opening == dataSection|codeBinary8 && int(data[4]) == size-5:
			m.Body = data[5:size:size]
			return
		case opening == dataSection|codeBinary32 && uint64(binary.BigEndian.Uint32(data[4:])) == uint64(size-8):
			m.Body = data[8:size:size]
			return
		}
	}
	d.valuesLeft, d.enveloped = maxValues, false
	decoded := d.decodeSections(data, m)
	d.HeaderBytes += (maxValues - d.valuesLeft) * valueBytes
	if d.enveloped {
		m.Envelope = d.envelopes.Share(&d.envelope)
	}
	if !decoded {
		*m = transport.Message{Stream: m.Stream, Offset: m.Offset, Body: clip(data), Partial: true}
	}
}

// decodeSections reports whether data is a series of sections. It does not
// insist on their order, nor on there being a body.
func (d *Decoder) decodeSections(data []byte, m *transport.Message) bool {
	var body bodySections
	for at := 0; at < len(data); {
		section, content, length := scanSection(data[at:])
		switch section {
		case notASection:
			return false
		case sectionAnnotations, sectionApplicationProperties:
			d.decodeHeaders(section, content, m)
		case sectionHeader:
			d.decodeHeaderSection(content)
		case sectionFooter:
			if count, _, _ := content.elements(codeMap8); count > 0 {
				setHeader(m, footerHeader, bytes.Clone(data[at:at+length]), 1)
			}
		case sectionProperties:
			d.decodeProperties(content, m)
		case sectionData, sectionSequence, sectionValue:
			body.add(section, content, at, at+length)
		}
		at += length
	}

	switch {
	case body.count == 1 && body.plain == 1:
		m.Body = clip(body.last)
	case body.count == body.data:
		m.Body = joinData(data[body.start:body.end], body.size)
	default:
		m.Body = clip(data[body.start:body.end])
		m.Partial = true
	}
	return true
}

// bodySections sums up the body sections of a message.
type bodySections struct {
	count      int
	data       int // how many are well-formed data sections
	plain      int // how many hold bytes or text, data sections included
	start, end int // where they lie in the message
	size       int // of all their content
	last       []byte
}

func (b *bodySections) add(section byte, content item, start, end int) {
	if b.count == 0 {
		b.start = start
	}
	b.count++
	b.end = end
	b.size += len(content.data)
	b.last = content.data
	switch {
	case section == sectionData && content.isBinary():
		b.data++
		b.plain++
	case section == sectionValue && (content.isBinary() || content.isString()):
		b.plain++
	}
}

// joinData concatenates the data in sections, which are known to be well formed.
func joinData(sections []byte, size int) []byte {
	if size == 0 {
		return nil
	}
	joined := make([]byte, 0, size)
	for len(sections) > 0 {
		section, content, length := scanSection(sections)
		if section == sectionData {
			joined = append(joined, content.data...)
		}
		sections = sections[length:]
	}
	return joined
}

// clip keeps an append to a body from overwriting the next message.
func clip(body []byte) []byte {
	if len(body) == 0 {
		return nil
	}
	return body[:len(body):len(body)]
}
