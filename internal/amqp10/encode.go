package amqp10

import (
	"encoding/binary"
	"math"
	"strings"

	"github.com/runnel/runnel/transport"
)

// Append appends the encoding of m, which must be valid or wrapped for forwarding.
// Of an Envelope it writes the exchange, routing key, subject and reply-to. It keeps no
// reference to m.
func Append(dst []byte, m *transport.Message) []byte {
	if len(m.Headers) != 0 || hasAnnotations(m) || hasProperties(m) {
		dst = appendMetadata(dst, m)
	}
	if size := len(m.Body); size <= math.MaxUint8 {
		dst = append(dst, codeDescribed, codeSmallUlong, sectionData, codeBinary8, byte(size))
	} else {
		dst = append(dst, codeDescribed, codeSmallUlong, sectionData, codeBinary32)
		dst = binary.BigEndian.AppendUint32(dst, uint32(size))
	}
	return append(dst, m.Body...)
}

func hasAnnotations(m *transport.Message) bool {
	return len(m.Key)|len(m.Producer)|len(m.Filter)|len(m.Type) != 0 || m.Sequence != 0 || m.Envelope != nil
}

func hasProperties(m *transport.Message) bool {
	return len(m.ID)|len(m.CorrelationID)|len(m.ContentType)|len(m.ContentEncoding)|len(m.AppID) != 0 || !m.Time.IsZero() ||
		m.Envelope != nil
}

// appendMetadata writes the sections before the body. Walking the header map is
// the dearest step and "x-" keys are rare, so it bets on there being none, and
// starts again if one turns up.
func appendMetadata(dst []byte, m *transport.Message) []byte {
	start := len(dst)
	dst = appendAnnotations(dst, m, nil)
	dst = appendProperties(dst, m)
	dst, leftOut := appendApplicationProperties(dst, m.Headers)
	if leftOut {
		dst = appendAnnotations(dst[:start], m, m.Headers)
		dst = appendProperties(dst, m)
		dst, _ = appendApplicationProperties(dst, m.Headers)
	}
	return dst
}

// The keys of our own annotations, ready encoded.
const (
	keySymbol      = "\xa3" + string(rune(len(transport.KeyHeader))) + transport.KeyHeader
	producerSymbol = "\xa3" + string(rune(len(transport.ProducerHeader))) + transport.ProducerHeader
	sequenceSymbol = "\xa3" + string(rune(len(transport.SequenceHeader))) + transport.SequenceHeader
	filterSymbol   = "\xa3" + string(rune(len(transport.FilterHeader))) + transport.FilterHeader
	typeSymbol     = "\xa3" + string(rune(len(typeAnnotation))) + typeAnnotation
)

// appendAnnotations writes the annotated fields of m and the "x-" keys of extra.
func appendAnnotations(dst []byte, m *transport.Message, extra map[string]any) []byte {
	if extra == nil && !hasAnnotations(m) {
		return dst
	}
	start, pairs := len(dst), 0
	dst = openSection(dst, sectionAnnotations, codeMap8)
	if m.Key != "" {
		dst = appendText(append(dst, keySymbol...), codeString8, m.Key)
		pairs++
	}
	if m.Producer != "" {
		dst = appendText(append(dst, producerSymbol...), codeString8, m.Producer)
		pairs++
	}
	if m.Sequence != 0 {
		dst = appendSequence(append(dst, sequenceSymbol...), m.Sequence)
		pairs++
	}
	if m.Filter != "" {
		dst = appendText(append(dst, filterSymbol...), codeString8, m.Filter)
		pairs++
	}
	if m.Type != "" {
		dst = appendText(append(dst, typeSymbol...), codeString8, m.Type)
		pairs++
	}
	if e := m.Envelope; e != nil && len(e.Exchange)|len(e.RoutingKey) != 0 {
		dst = appendText(appendText(dst, codeSymbol8, exchangeAnnotation), codeString8, e.Exchange)
		dst = appendText(appendText(dst, codeSymbol8, routingKeyAnnotation), codeString8, e.RoutingKey)
		pairs += 2
	}
	if len(extra) != 0 { // even an empty range costs a call
		for key, value := range extra {
			if strings.HasPrefix(key, annotationPrefix) && !takenByField(key, m) {
				dst = appendValue(appendText(dst, codeSymbol8, key), value)
				pairs++
			}
		}
	}
	return closeSection(dst, start, 2*pairs)
}

// takenByField reports whether a field of m is written under this key. A map
// must not hold a key twice.
func takenByField(key string, m *transport.Message) bool {
	switch key {
	case transport.KeyHeader:
		return m.Key != ""
	case transport.ProducerHeader:
		return m.Producer != ""
	case transport.SequenceHeader:
		return m.Sequence != 0
	case transport.FilterHeader:
		return m.Filter != ""
	case typeAnnotation:
		return m.Type != ""
	}
	return false
}

func appendProperties(dst []byte, m *transport.Message) []byte {
	if !hasProperties(m) {
		return dst
	}
	start, count := len(dst), 0
	dst = openSection(dst, sectionProperties, codeList8)
	// at pads the list with nulls, so that the next value lands at position.
	at := func(dst []byte, position int) []byte {
		for ; count < position; count++ {
			dst = append(dst, codeNull)
		}
		count++
		return dst
	}
	if m.ID != "" {
		dst = appendText(at(dst, propertyMessageID), codeString8, m.ID)
	}
	if subject := m.Subject(); subject != "" {
		dst = appendText(at(dst, propertySubject), codeString8, subject)
	}
	if replyTo := m.ReplyTo(); replyTo != "" {
		dst = appendText(at(dst, propertyReplyTo), codeString8, replyTo)
	}
	if m.CorrelationID != "" {
		dst = appendText(at(dst, propertyCorrelationID), codeString8, m.CorrelationID)
	}
	if m.ContentType != "" {
		dst = appendText(at(dst, propertyContentType), codeSymbol8, m.ContentType)
	}
	if m.ContentEncoding != "" {
		dst = appendText(at(dst, propertyContentEncoding), codeSymbol8, m.ContentEncoding)
	}
	if !m.Time.IsZero() {
		dst = appendTimestamp(at(dst, propertyCreationTime), m.Time)
	}
	if m.AppID != "" {
		dst = appendText(at(dst, propertyGroupID), codeString8, m.AppID)
	}
	return closeSection(dst, start, count)
}

// appendApplicationProperties leaves out "x-" keys, and reports whether it did.
func appendApplicationProperties(dst []byte, headers map[string]any) (_ []byte, leftOut bool) {
	if len(headers) == 0 {
		return dst, false
	}
	start, pairs, remaining := len(dst), 0, len(headers)
	dst = openSection(dst, sectionApplicationProperties, codeMap8)
	for key, value := range headers {
		if !strings.HasPrefix(key, annotationPrefix) {
			dst = appendValue(appendText(dst, codeString8, key), value)
			pairs++
		}
		remaining--
		if remaining == 0 {
			break // spares the iterator its search of the empty slots
		}
	}
	return closeSection(dst, start, 2*pairs), pairs != len(headers)
}

// The layout of what openSection writes.
const (
	openCodeAt  = 3
	openSizeAt  = 4
	openCountAt = 5
	openLength  = 6
)

// openSection starts a list or map in its short form, which most sections fit.
func openSection(dst []byte, section, shortCode byte) []byte {
	return append(dst, codeDescribed, codeSmallUlong, section, shortCode, 0, 0)
}

// closeSection completes the section opened at start. It moves the elements if
// they need the long form, and removes the section if there are none.
func closeSection(dst []byte, start, count int) []byte {
	if count == 0 {
		return dst[:start]
	}
	size := len(dst) - start - openLength
	if size < math.MaxUint8 {
		dst[start+openSizeAt] = byte(1 + size)
		dst[start+openCountAt] = byte(count)
		return dst
	}
	dst = append(dst, 0, 0, 0, 0, 0, 0)
	section := dst[start:]
	copy(section[len(section)-size:], section[openLength:])
	section[openCodeAt] |= wide
	binary.BigEndian.PutUint32(section[openSizeAt:], uint32(4+size))
	binary.BigEndian.PutUint32(section[openSizeAt+4:], uint32(count))
	return dst
}
