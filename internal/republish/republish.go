// Package republish makes a message that was read, perhaps another client's, fit for a
// producer again.
package republish

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/internal/envelope"
	"github.com/runnel/runnel/internal/forward"
	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/transport"
)

// DroppedHeader names what a dead letter had no room for.
const DroppedHeader = "runnel-dropped"

const (
	// traceRoom is left in a copy's headers for what a hook adds when it is sent.
	traceRoom    = 2 << 10
	droppedBytes = 512
)

// DeadLetter adds the headers of origin to a copy of m. What a producer would refuse
// must not stop the reader, so it is left out and named in DroppedHeader, and the
// copy is Partial. The origin leads to the original.
func DeadLetter(m transport.Message, origin map[string]any) transport.Message {
	m.Stream = cmp.Or(m.Stream, "-") // it was read, whatever the handler has changed
	headers := make(map[string]any, len(m.Headers)+len(origin))
	for key, value := range m.Headers {
		if _, replaced := origin[key]; !replaced {
			headers[key] = deliverable(value)
		}
	}
	m.Headers = headers
	added := transport.Message{Headers: origin}
	fields, keys := Trim(&m, transport.MaxHeaderBytes-added.HeaderBytes()-traceRoom-droppedBytes-portable.Size(DroppedHeader, nil))
	for _, key := range keys {
		fields = append(fields, fmt.Sprintf("headers[%.64q]", key))
	}
	if len(fields) > 0 {
		m.Headers[DroppedHeader], m.Partial = Text(fmt.Sprintf("%d: %s", len(fields), strings.Join(fields, ", ")), droppedBytes), true
	}
	maps.Copy(m.Headers, origin)
	return m
}

// deliverable turns into text what a handler has put among the headers, and no message can hold.
func deliverable(value any) any {
	switch value.(type) {
	case []any, map[string]any: // they may contain themselves
	default:
		if portable.ForeignFault(value) != "" {
			return Text(fmt.Sprint(value), portable.MaxHeaderString)
		}
	}
	return value
}

// Text makes any text fit for a header, within limit bytes.
func Text(text string, limit int) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), limit)], "\x00", " "), "")
}

// Trim leaves out of m what a producer would refuse, and then its largest parts until
// its HeaderBytes are within room. It returns the names of the fields that it changed,
// and the keys that it deleted from m's own map.
func Trim(m *transport.Message, room int) (fields, keys []string) {
	headers, body := m.Headers, m.Body
	m.Headers, m.Body = nil, nil
	fields = trimFields(m, room)
	room -= m.HeaderBytes()
	m.Headers, m.Body = headers, body

	sizes := make(map[string]int, len(headers))
	alone := transport.Message{Stream: m.Stream, Headers: map[string]any{}}
	for key, value := range headers {
		alone.Headers[key] = value
		if sizes[key] = alone.HeaderBytes(); alone.Validate() != nil {
			sizes[key] = transport.MaxHeaderBytes + 1
		}
		clear(alone.Headers)
	}
	bySize := func(a, b string) int { return cmp.Or(cmp.Compare(sizes[a], sizes[b]), cmp.Compare(a, b)) }
	for _, key := range slices.SortedFunc(maps.Keys(headers), bySize) {
		if room -= sizes[key]; room < 0 {
			delete(headers, key)
			keys = append(keys, key)
		}
	}
	return fields, keys
}

// trimFields is for a message without headers and body.
func trimFields(m *transport.Message, room int) (changed []string) {
	e := envelope.Of(m)
	m.Envelope = &e
	addresses, properties := envelope.Texts(&e), forward.Properties(m)
	texts := slices.Concat(addresses[:], properties[:])
	for m.HeaderBytes() > max(room, 0) {
		longest := slices.MaxFunc(texts, func(a, b envelope.Text) int { return len(*a.Value) - len(*b.Value) })
		*longest.Value, changed = "", append(changed, longest.Name)
	}
	m.Envelope = envelope.New(&e)

	for refused := new(transport.MessageError); errors.As(m.Validate(), &refused); {
		at := slices.IndexFunc(texts, func(t envelope.Text) bool {
			return strings.EqualFold(strings.ReplaceAll(t.Name, "_", ""), refused.Field)
		})
		switch {
		case at >= 0:
			bare, isUUID := strings.CutPrefix(*texts[at].Value, "urn:uuid:")
			if *texts[at].Value, changed = "", append(changed, texts[at].Name); isUUID {
				*texts[at].Value = bare
			}
		case refused.Field == "Time":
			m.Time, changed = time.Time{}, append(changed, "time")
		case refused.Field == "Sequence":
			m.Sequence, changed = 0, append(changed, "sequence")
		default:
			return changed
		}
	}
	return changed
}
