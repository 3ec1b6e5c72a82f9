// Package forward lets a message hold more than the broker hands on unchanged. Wrap
// moves the rest into two headers before a message is stored, and Unwrap puts it back.
// So a copy of another client's message reads the same over every pairing of protocols,
// and the broker never meets a value that it cannot convert.
package forward

import (
	"maps"
	"strings"

	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/transport"
)

// Needed reports whether Wrap may change m, which must be valid.
func Needed(m *transport.Message) bool {
	// Only a message that was read may be outside the limits, and HeaderBytes counts a
	// property only if it is.
	return m.Envelope != nil || m.Stream != "" && (m.Partial || len(m.Headers) > 0 || !m.Time.IsZero() || m.HeaderBytes() > 0)
}

// Wrap turns a valid message into the one to store. Beside portable values, that has
// bytes, long strings, lists and maps as headers, and part of an Envelope. Those are for
// other clients to see, and a backend stores of them what its protocol can.
//
// It changes nothing that m points to.
func Wrap(m *transport.Message) {
	original := *m
	fields := takeFields(m)
	headers, exact := takeHeaders(&original)
	if exact != nil {
		fields.add(hasHeaders, "1")
		headers[exactHeader] = exact
	}
	if len(fields) == 0 {
		return
	}
	if headers == nil {
		headers = make(map[string]any, len(m.Headers)+1)
		maps.Copy(headers, m.Headers)
	}
	headers[portable.FieldsHeader] = string(fields)
	m.Headers = headers
}

// Unwrap undoes Wrap, in place, on a message that is whole. It sets Partial if the
// headers that Wrap added are damaged, or hold a field that this release does not know.
func Unwrap(m *transport.Message) {
	fields, _ := asText(m.Headers[portable.FieldsHeader])
	fields, wrapped := strings.CutPrefix(fields, portable.FieldsVersion)
	if !wrapped {
		return
	}
	delete(m.Headers, portable.FieldsHeader)
	if headersToo := restoreFields(m, fields); headersToo && !restoreHeaders(m.Headers) {
		m.Partial = true
	}
	if len(m.Headers) == 0 {
		m.Headers = nil
	}
}

// asText takes both types, since the broker turns each into the other.
func asText(value any) (string, bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case []byte:
		return string(v), true
	}
	return "", false
}
