// Package deadletter makes the copy of a message that a reader parks or rejects.
package deadletter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/runnel/runnel/internal/salvage"
	"github.com/runnel/runnel/transport"
)

// traceRoom is left in a copy's headers for what a hook adds when it is sent.
const traceRoom = 2 << 10

// Copy adds the headers of origin to a copy of m. A foreign message that a producer
// would refuse must not stop the reader, so such fields are turned into text or
// left out. The origin leads to the original.
func Copy(m transport.Message, origin map[string]any) transport.Message {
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
	salvage.Properties(&m)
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
