package format

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/streams"
)

// MaxJSONLine bounds what AppendJSON writes for a message that can be published:
// the largest body in base64, and room for the rest.
const MaxJSONLine = streams.MaxSplitBodyBytes/3*4 + 1<<20

// maxExactInteger is the largest that tools which hold numbers as floats keep.
const maxExactInteger = 1<<53 - 1

// textField is a property that is a JSON string.
type textField struct {
	name  string
	value *string
}

func textFields(m *streams.Message) [9]textField {
	return [...]textField{
		{"key", &m.Key}, {"filter", &m.Filter}, {"id", &m.ID}, {"correlation_id", &m.CorrelationID},
		{"content_type", &m.ContentType}, {"content_encoding", &m.ContentEncoding},
		{"type", &m.Type}, {"app_id", &m.AppID}, {"producer", &m.Producer},
	}
}

// AppendJSON appends m as a JSON object that ParseJSON reads back, and that is
// safe to show on a terminal.
func AppendJSON(dst []byte, m *streams.Message) []byte {
	dst = appendString(append(dst, `{"stream":`...), m.Stream)
	dst = strconv.AppendUint(append(dst, `,"offset":`...), m.Offset, 10)
	if m.Index != 0 {
		dst = strconv.AppendInt(append(dst, `,"index":`...), int64(m.Index), 10)
	}
	// Escapes could make a large body six times as long.
	if len(m.Body) <= streams.MaxBodyBytes && utf8.Valid(m.Body) {
		dst = appendString(append(dst, `,"body":`...), string(m.Body))
	} else {
		dst = appendBase64(append(dst, `,"body_base64":`...), m.Body)
	}
	if len(m.Headers) > 0 {
		dst = appendTable(append(dst, `,"headers":`...), m.Headers)
	}
	if m.Envelope != nil {
		dst = appendEnvelope(dst, m.Envelope)
	}
	for _, field := range textFields(m) {
		if *field.value != "" {
			dst = append(append(append(dst, `,"`...), field.name...), `":`...)
			dst = appendString(dst, *field.value)
		}
	}
	if m.Sequence > maxExactInteger {
		dst = fmt.Appendf(dst, `,"sequence":"%d"`, m.Sequence)
	} else if m.Sequence != 0 {
		dst = strconv.AppendUint(append(dst, `,"sequence":`...), m.Sequence, 10)
	}
	if !m.Time.IsZero() {
		dst = appendTime(append(dst, `,"time":`...), m.Time)
	}
	if m.Partial {
		dst = append(dst, `,"partial":true`...)
	}
	return append(dst, '}')
}

// appendString appends a JSON string. Unlike encoding/json, it escapes all that a
// terminal would act on.
func appendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	plain := 0
	for i, r := range text {
		if r != '"' && r != '\\' && r != utf8.RuneError && !console.Unsafe(r) {
			continue
		}
		dst = append(dst, text[plain:i]...)
		_, size := utf8.DecodeRuneInString(text[i:])
		plain = i + size
		switch r {
		case '"', '\\':
			dst = append(dst, '\\', byte(r))
		case '\n':
			dst = append(dst, `\n`...)
		case '\r':
			dst = append(dst, `\r`...)
		case '\t':
			dst = append(dst, `\t`...)
		default:
			dst = fmt.Appendf(dst, `\u%04x`, r)
		}
	}
	return append(append(dst, text[plain:]...), '"')
}

func appendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

func appendTime(dst []byte, t time.Time) []byte {
	return append(t.UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
}

func appendTable(dst []byte, table map[string]any) []byte {
	dst = append(dst, '{')
	for i, key := range slices.Sorted(maps.Keys(table)) {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendValue(append(appendString(dst, key), ':'), table[key])
	}
	return append(dst, '}')
}

// appendValue writes a header's value as plain JSON if that keeps its type even
// through a tool such as jq, and otherwise as {"TYPE":VALUE}.
func appendValue(dst []byte, value any) []byte {
	switch v := value.(type) {
	case nil:
		return append(dst, "null"...)
	case bool:
		return strconv.AppendBool(dst, v)
	case string:
		if utf8.ValidString(v) {
			return appendString(dst, v)
		}
		return appendValue(dst, []byte(v))
	case int64:
		if -maxExactInteger <= v && v <= maxExactInteger {
			return strconv.AppendInt(dst, v, 10)
		}
		return fmt.Appendf(dst, `{"int64":"%d"}`, v)
	case uint64:
		return fmt.Appendf(dst, `{"uint64":"%d"}`, v)
	case int8, int16, int32, uint8, uint16, uint32:
		return fmt.Appendf(dst, `{"%T":%d}`, v, v)
	case float32:
		return appendFloat(dst, float64(v), 32)
	case float64:
		if v != math.Trunc(v) && !math.IsNaN(v) {
			return strconv.AppendFloat(dst, v, 'g', -1, 64)
		}
		return appendFloat(dst, v, 64)
	case time.Time:
		return append(appendTime(append(dst, `{"time":`...), v), '}')
	case []byte:
		return append(appendBase64(append(dst, `{"bytes":`...), v), '}')
	case map[string]any:
		return append(appendTable(append(dst, `{"map":`...), v), '}')
	case []any:
		dst = append(dst, `{"list":[`...)
		for i, item := range v {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = appendValue(dst, item)
		}
		return append(dst, "]}"...)
	}
	return appendString(dst, fmt.Sprint(value))
}

func appendFloat(dst []byte, f float64, bits int) []byte {
	text := strconv.FormatFloat(f, 'g', -1, bits)
	if math.IsNaN(f) || math.IsInf(f, 0) {
		text = strconv.Quote(text)
	}
	return fmt.Appendf(dst, `{"float%d":%s}`, bits, text)
}
