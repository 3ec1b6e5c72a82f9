package transport

import (
	"fmt"
	"math"

	"github.com/runnel/runnel/internal/portable"
)

// The size limits of one stored message, the same on every transport. Together
// they fit the stream protocol's default frame of 1 MiB.
const (
	MaxBodyBytes = 1_000_000
	// MaxHeaderBytes is the limit on [Message.HeaderBytes].
	MaxHeaderBytes = 40 << 10
)

// escapedBytes is the most that one byte takes in a field that travels in a header.
const escapedBytes = 3

// Validate returns a *MessageError if m would not arrive unchanged over every
// pairing of protocols, but for fractions of a second. A message that was read,
// and so has a Stream, may hold whatever a reader delivers, up to the size limits.
func (m *Message) Validate() error {
	if len(m.Body) > MaxBodyBytes {
		return &MessageError{"Body", fmt.Sprintf("has %d bytes, and the limit is %d", len(m.Body), MaxBodyBytes), ErrTooLarge}
	}
	if m.Sequence > math.MaxInt64 {
		return invalid("Sequence", "is above 2^63-1")
	}
	if !m.hasText() && m.Time.IsZero() && len(m.Headers) == 0 && m.Envelope == nil {
		return nil
	}
	size, fault := m.measure()
	switch {
	case fault != nil && m.Stream == "":
		return fault
	case size > MaxHeaderBytes:
		return &MessageError{"Headers", fmt.Sprintf("take %d bytes, and the limit is %d", size, MaxHeaderBytes), ErrTooLarge}
	case fault != nil:
		for key, value := range m.Headers {
			if reason := portable.ForeignFault(value); reason != "" {
				return invalid(headerField(key), reason)
			}
		}
	}
	return nil
}

// HeaderBytes returns what counts toward MaxHeaderBytes: the keys and contents of the
// headers, and 16 bytes for each header and for each element of a list or map. The
// text of the Envelope counts three times. So does a property that is outside its limits,
// and the key of such a header counts twice.
func (m *Message) HeaderBytes() int {
	size, _ := m.measure()
	return size
}

func invalid(field, reason string) error {
	return &MessageError{field, reason, ErrInvalidMessage}
}

func headerField(key string) string { return fmt.Sprintf("Headers[%.64q]", key) }

func (m *Message) hasText() bool {
	return len(m.Key)|len(m.Filter)|len(m.ID)|len(m.CorrelationID)|len(m.ContentType)|len(m.ContentEncoding)|len(m.Type)|len(m.AppID) != 0
}

// measure returns HeaderBytes, and the first part of m that is not portable.
func (m *Message) measure() (size int, fault error) {
	if m.hasText() {
		size, fault = m.measureText()
	}
	if fault == nil && !m.Time.IsZero() {
		if reason := portable.TimeFault(m.Time); reason != "" {
			fault = invalid("Time", reason)
		}
	}
	if e := m.Envelope; e != nil {
		size += escapedBytes * (len(e.Exchange) + len(e.RoutingKey) + len(e.ReplyTo) + len(e.Subject) + len(e.To) + len(e.UserID) + len(e.ReplyToGroupID))
	}
	if len(m.Headers) == 0 { // even an empty range costs a call
		return size, fault
	}
	for key, value := range m.Headers {
		size += portable.Size(key, value)
		if reason := portable.HeaderFault(key, value); reason != "" {
			if size += len(key); fault == nil {
				fault = invalid(headerField(key), reason)
			}
		}
	}
	return size, fault
}

func (m *Message) measureText() (size int, fault error) {
	for _, field := range [...]struct {
		name, value string
		fault       func(string) string
	}{
		{"Key", m.Key, portable.ShortFault},
		{"Filter", m.Filter, portable.ShortFault},
		{"ID", m.ID, portable.IDFault},
		{"CorrelationID", m.CorrelationID, portable.IDFault},
		{"ContentType", m.ContentType, portable.SymbolFault},
		{"ContentEncoding", m.ContentEncoding, portable.SymbolFault},
		{"Type", m.Type, portable.TypeFault},
		{"AppID", m.AppID, portable.ShortFault},
	} {
		if field.value == "" {
			continue
		}
		if reason := field.fault(field.value); reason != "" {
			if size += escapedBytes * len(field.value); fault == nil {
				fault = invalid(field.name, reason)
			}
		}
	}
	return size, fault
}
