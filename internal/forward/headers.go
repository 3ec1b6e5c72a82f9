package forward

import (
	"maps"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/transport"
)

// exactHeader holds an AMQP 1.0 map of the headers that are not portable. Where a string
// or bytes are stored under their own key, it has an empty value that gives only the
// type. This is a stored format.
const exactHeader = "x-runnel-headers"

// visibleDepth is the deepest value that other clients are shown, as their libraries
// have limits of their own.
const visibleDepth = 8

// takeHeaders returns the headers to store and the value of exactHeader, or nothing if
// all of m's are portable.
func takeHeaders(m *transport.Message) (stored map[string]any, encoded []byte) {
	var keys []string
	for key, value := range m.Headers {
		if portable.HeaderFault(key, value) != "" || key == portable.FieldsHeader {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil, nil
	}
	slices.Sort(keys)
	stored, exact := maps.Clone(m.Headers), make(map[string]any, len(keys))
	room := transport.MaxHeaderBytes - m.HeaderBytes()
	for _, key := range keys {
		value := m.Headers[key]
		exact[key] = value
		delete(stored, key)
		if portable.KeyFault(key) != "" || key == portable.FieldsHeader {
			continue
		}
		shown, ok := visibleValue(value, visibleDepth)
		switch value.(type) {
		case string:
			stored[key], exact[key] = shown, ""
		case []byte:
			stored[key], exact[key] = shown, []byte{}
		default:
			if size := portable.Size(key, value); ok && size <= room {
				stored[key], room = shown, room-size
			}
		}
	}
	return stored, amqp10.AppendTable(nil, exact)
}

// visibleValue returns the nearest value that the broker can convert both ways.
func visibleValue(value any, depthLeft int) (shown any, ok bool) {
	switch v := value.(type) {
	case string:
		if !utf8.ValidString(v) {
			return []byte(v), true
		}
		return v, true
	case []byte:
		return v, true
	case uint64:
		return int64(v), v <= math.MaxInt64
	case []any:
		list := make([]any, len(v))
		for i, element := range v {
			if list[i], ok = visibleValue(element, depthLeft-1); !ok {
				return nil, false
			}
		}
		return list, depthLeft > 0
	case map[string]any:
		table := make(map[string]any, len(v))
		for key, element := range v {
			if table[key], ok = visibleValue(element, depthLeft-1); !ok || portable.ShortFault(key) != "" {
				return nil, false
			}
		}
		return table, depthLeft > 0
	}
	return value, portable.ValueFault(value) == ""
}

func restoreHeaders(headers map[string]any) bool {
	encoded, _ := asText(headers[exactHeader])
	exact, ok := amqp10.DecodeTable([]byte(encoded))
	if !ok {
		return false
	}
	delete(headers, exactHeader)
	for key, value := range exact {
		content, isText := asText(value)
		if stored, isStored := asText(headers[key]); isText && content == "" && isStored {
			if _, isString := value.(string); isString {
				value = stored
			} else {
				value = []byte(stored)
			}
		}
		headers[key] = value
	}
	return true
}
