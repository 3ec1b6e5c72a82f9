package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/runnel/runnel/internal/republish"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

const (
	// headerOverhead is what each header counts toward the limit, beside its text.
	headerOverhead = 16
	// maxHeaderJSON is more than any one header takes that a producer accepts.
	maxHeaderJSON = 32 << 10
)

// Foreign reads other clients' messages, and counts what it leaves out of them so that
// a producer takes the rest.
type Foreign struct {
	// Defaults are headers that will be added, and so need room.
	Defaults map[string]any
	// Headers were dropped, Fields dropped or converted, and Partial messages taken as whole.
	Headers, Fields, Partial uint64
}

// ParseJSON is like the function of that name.
func (f *Foreign) ParseJSON(line []byte) (streams.Message, error) {
	m, err := parseMessage(line, f.setField)
	if err != nil {
		return m, err
	}
	if m.Sequence > math.MaxInt64 {
		m.Sequence = 0
		f.Fields++
	}
	if m.Partial {
		m.Partial = false
		f.Partial++
	}
	f.Fields += uint64(republish.RepairProperties(&m))
	return m, nil
}

func (f *Foreign) setField(m *streams.Message, name string, value json.RawMessage) error {
	if name == "headers" {
		return set(&m.Headers, value, f.parseHeaders)
	}
	err := setField(m, name, value)
	if errors.Is(err, ErrFieldTooLarge) {
		f.Fields++
		return nil
	}
	return err
}

// parseHeaders keeps those that are valid and still fit, in the order of the input. After
// maxFieldBytes of them, it only counts the rest.
func (f *Foreign) parseHeaders(object json.RawMessage) (map[string]any, error) {
	if object[0] != '{' {
		return nil, errNotObject
	}
	headers, room, parsed := map[string]any{}, transport.MaxHeaderBytes, 0
	for key, value := range f.Defaults {
		room -= headerSize(key, value)
	}
	for quoted, encoded := range members(object) {
		length := len(quoted) + len(encoded)
		if length > maxHeaderJSON || parsed > maxFieldBytes {
			f.Headers++
			continue
		}
		parsed += length
		key, _ := parseText(quoted) // a name is a string
		value, err := parseValue(encoded, 0)
		if err != nil && !errors.Is(err, ErrRepeatedName) {
			return nil, fmt.Errorf("%.64q: %w", key, err)
		}
		size := headerSize(key, value)
		if replaced, ok := f.Defaults[key]; ok {
			size -= headerSize(key, replaced)
		}
		_, repeated := headers[key]
		if err != nil || repeated || size > room || (&streams.Message{Headers: map[string]any{key: value}}).Validate() != nil {
			f.Headers++
			continue
		}
		headers[key], room = value, room-size
	}
	return headers, nil
}

func headerSize(key string, value any) int {
	text, _ := value.(string)
	return headerOverhead + len(key) + len(text)
}
