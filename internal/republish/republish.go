// Package republish makes a message that was read, perhaps another client's, fit for a
// producer again.
package republish

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/transport"
)

// traceRoom is left in a copy's headers for what a hook adds when it is sent.
const traceRoom = 2 << 10

// DeadLetter adds the headers of origin to a copy of m. A foreign message that a producer
// would refuse must not stop the reader, so such fields are turned into text or
// left out. The origin leads to the original.
func DeadLetter(m transport.Message, origin map[string]any) transport.Message {
	original := m.Headers
	m.Headers = origin
	room := transport.MaxHeaderBytes - traceRoom
	for key, value := range origin {
		room -= headerSize(key, value)
	}
	for _, key := range slices.Sorted(maps.Keys(original)) {
		value := original[key]
		if !validHeader(key, nil) {
			key = Text("runnel-"+key, 255)
		}
		if !validHeader(key, value) {
			value = Text(fmt.Sprint(value), 4096)
		}
		if _, taken := origin[key]; !taken && headerSize(key, value) <= room {
			m.Headers[key] = value
			room -= headerSize(key, value)
		}
	}
	RepairProperties(&m)
	return m
}

func validHeader(key string, value any) bool {
	return (&transport.Message{Headers: map[string]any{key: value}}).Validate() == nil
}

func headerSize(key string, value any) int {
	text, _ := value.(string)
	return 16 + len(key) + len(text)
}

// Text makes any text fit for a header, within limit bytes.
func Text(text string, limit int) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), limit)], "\x00", " "), "")
}

// RepairProperties strips "urn:uuid:", and empties any other property that a producer
// would refuse. It returns how many it changed, and leaves headers and body alone.
func RepairProperties(m *transport.Message) (changed int) {
	for ; ; changed++ {
		properties := *m
		properties.Body, properties.Headers = nil, nil
		var refused *transport.MessageError
		if !errors.As(properties.Validate(), &refused) {
			return changed
		}
		text := map[string]*string{
			"Key": &m.Key, "Filter": &m.Filter, "ID": &m.ID, "CorrelationID": &m.CorrelationID,
			"ContentType": &m.ContentType, "ContentEncoding": &m.ContentEncoding, "Type": &m.Type, "AppID": &m.AppID,
		}[refused.Field]
		switch {
		case refused.Field == "Time":
			m.Time = time.Time{}
		case text == nil:
			return changed
		case strings.HasPrefix(*text, uuidPrefix):
			*text = (*text)[len(uuidPrefix):]
		default:
			*text = ""
		}
	}
}

const uuidPrefix = "urn:uuid:"
