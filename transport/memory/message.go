package memory

import (
	"bytes"
	"maps"
	"time"

	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/transport"
)

// Roughly what the broker's encoding adds.
const (
	messageOverhead = 12
	headerOverhead  = 8
)

// normalize returns a deep copy of m, as it would be after a trip through a broker.
func normalize(m transport.Message) transport.Message {
	m = detach(m)
	m.Time = wholeSeconds(m.Time)
	m.Partial, m.Index = false, 0
	maps.DeleteFunc(m.Headers, func(key string, _ any) bool { return transport.BrokerHeader(key) })
	if len(m.Headers) == 0 {
		m.Headers = nil
	}
	if len(m.Body) == 0 {
		m.Body = nil
	}
	return m
}

func wholeSeconds(t time.Time) time.Time { return t.Truncate(time.Second).UTC() }

// detach returns a copy of m that shares nothing which can be changed.
func detach(m transport.Message) transport.Message {
	m.Body = bytes.Clone(m.Body)
	m.Headers = copyTable(m.Headers)
	if m.Envelope != nil {
		m.Envelope = new(*m.Envelope)
	}
	return m
}

func copyTable(table map[string]any) map[string]any {
	if table == nil {
		return nil
	}
	copied := make(map[string]any, len(table))
	for key, value := range table {
		copied[key] = copyValue(value)
	}
	return copied
}

// copyValue returns a deep copy of a header's value, in its delivered type.
func copyValue(value any) any {
	switch v := value.(type) {
	case int:
		return int64(v)
	case time.Time:
		return wholeSeconds(v)
	case []byte:
		return bytes.Clone(v)
	case map[string]any:
		return copyTable(v)
	case []any:
		copied := make([]any, len(v))
		for i, element := range v {
			copied[i] = copyValue(element)
		}
		return copied
	}
	return value
}

// storedSize estimates what m would take in a broker's log.
func storedSize(m *transport.Message) int {
	size := messageOverhead + len(m.Body) + len(m.Key) + len(m.Filter) + len(m.Producer) + len(m.ID) +
		len(m.CorrelationID) + len(m.ContentType) + len(m.ContentEncoding) + len(m.Type) + len(m.AppID)
	for key, value := range m.Headers {
		size += headerOverhead + portable.Size(key, value) - portable.Overhead
	}
	return size
}
