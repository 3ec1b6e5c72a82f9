package format

import (
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/runnel/runnel/internal/envelope"
	"github.com/runnel/runnel/streams"
)

// appendEnvelope appends the fields that are set, as members of the message's object.
func appendEnvelope(dst []byte, e *streams.Envelope) []byte {
	for _, field := range envelope.Texts(e) {
		if *field.Value != "" {
			dst = append(append(append(dst, `,"`...), field.Name...), `":`...)
			dst = appendString(dst, *field.Value)
		}
	}
	if e.Priority != 0 {
		dst = strconv.AppendUint(append(dst, `,"priority":`...), uint64(e.Priority), 10)
	}
	if e.TTL != 0 {
		dst = strconv.AppendInt(append(dst, `,"ttl_ms":`...), e.TTL.Milliseconds(), 10)
	}
	if !e.ExpiresAt.IsZero() {
		dst = appendTime(append(dst, `,"expires_at":`...), e.ExpiresAt)
	}
	if e.GroupSequence != 0 {
		dst = strconv.AppendUint(append(dst, `,"group_sequence":`...), uint64(e.GroupSequence), 10)
	}
	if !e.StoredAt.IsZero() {
		dst = appendTime(append(dst, `,"stored_at":`...), e.StoredAt)
	}
	return dst
}

func setEnvelopeField(m *streams.Message, name string, value json.RawMessage) error {
	e := envelope.Of(m)
	err := setInEnvelope(&e, name, value)
	m.Envelope = envelope.New(&e)
	return err
}

func setInEnvelope(e *streams.Envelope, name string, value json.RawMessage) error {
	switch name {
	case "priority":
		return set(&e.Priority, value, parseUnsigned[uint8])
	case "ttl_ms":
		return set(&e.TTL, value, func(value json.RawMessage) (time.Duration, error) {
			ms, err := parseSigned[int64](value)
			if ttl := time.Duration(ms) * time.Millisecond; err == nil && ttl.Milliseconds() == ms {
				return ttl, nil
			}
			return 0, errors.New("want a whole number of milliseconds, of up to 292 years")
		})
	case "expires_at":
		return set(&e.ExpiresAt, value, parseTime)
	case "group_sequence":
		return set(&e.GroupSequence, value, parseUnsigned[uint32])
	case "stored_at":
		return set(&e.StoredAt, value, parseTime)
	}
	for _, field := range envelope.Texts(e) {
		if field.Name == name {
			return set(field.Value, value, parseText)
		}
	}
	return ErrUnknownField
}
