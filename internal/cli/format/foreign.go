package format

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/internal/republish"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// maxHeaderJSON is more than any one header takes that a producer accepts.
const maxHeaderJSON = 6 * transport.MaxHeaderBytes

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
	if m.Partial {
		m.Partial = false
		f.Partial++
	}
	defaults := streams.Message{Headers: f.Defaults}
	fields, keys := republish.Trim(&m, transport.MaxHeaderBytes-defaults.HeaderBytes())
	f.Fields, f.Headers = f.Fields+uint64(len(fields)), f.Headers+uint64(len(keys))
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

// parseHeaders stops parsing after maxFieldBytes, or once it has more headers than can
// fit, and only counts the rest.
func (f *Foreign) parseHeaders(object json.RawMessage) (map[string]any, error) {
	if object[0] != '{' {
		return nil, errNotObject
	}
	headers, parsed := map[string]any{}, 0
	for quoted, encoded := range members(object) {
		length := len(quoted) + len(encoded)
		if length > maxHeaderJSON || parsed > maxFieldBytes || len(headers) > transport.MaxHeaderBytes/portable.Overhead {
			f.Headers++
			continue
		}
		parsed += length
		key, _ := parseText(quoted) // a name is a string
		value, err := parseValue(encoded, 0)
		if err != nil && !errors.Is(err, ErrRepeatedName) {
			return nil, fmt.Errorf("%.64q: %w", key, err)
		}
		if _, repeated := headers[key]; err != nil || repeated {
			f.Headers++
			continue
		}
		headers[key] = value
	}
	return headers, nil
}
