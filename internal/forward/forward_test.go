package forward

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/internal/split"
	"github.com/runnel/runnel/transport"
)

func TestStoredFormat(t *testing.T) {
	m := transport.Message{
		Stream: "s", ID: "\xff", Partial: true, Envelope: &transport.Envelope{RoutingKey: "a b", UserID: "u", TTL: time.Second},
		Headers: map[string]any{"b": []byte("abc"), "CC": []any{"q"}},
	}
	Wrap(&m)
	assert.Equal(t, transport.Message{
		Stream: "s", Partial: true, Envelope: &transport.Envelope{RoutingKey: "a b"},
		Headers: map[string]any{
			"b":                []byte("abc"),
			"runnel-fields":    "v=1&routing_key=a+b&user_id=u&ttl_ms=1000&id=%FF&partial=1&headers=1",
			"x-runnel-headers": []byte("\xd1\x00\x00\x00\x19\x00\x00\x00\x04\xa1\x02CC\xd0\x00\x00\x00\x07\x00\x00\x00\x01\xa1\x01q\xa1\x01b\xa0\x00"),
		},
	}, m)
}

func TestAPortableMessageIsStoredAsItIs(t *testing.T) {
	m := transport.Message{Stream: "s", ID: "i", Headers: map[string]any{"x-own": "a"}, Envelope: &transport.Envelope{StoredAt: time.Now()}}
	assert.Zero(t, testing.AllocsPerRun(1, func() { Wrap(&m) }))
	assert.Equal(t, transport.Message{Stream: "s", ID: "i", Headers: map[string]any{"x-own": "a"}}, m)
}

func TestWhichMessagesNeedWrapping(t *testing.T) {
	assert.False(t, Needed(&transport.Message{Stream: "s", Key: "k", ID: "1", Body: []byte("b")}))
	for _, m := range []transport.Message{
		{Envelope: &transport.Envelope{Subject: "s"}},
		{Stream: "s", Partial: true},
		{Stream: "s", Headers: map[string]any{"b": []byte("b")}},
		{Stream: "s", Time: time.Unix(-1, 0)},
		{Stream: "s", ID: "\xff"},
	} {
		assert.True(t, Needed(&m), "%+v", m)
		Wrap(&m)
		assert.Contains(t, m.Headers, portable.FieldsHeader)
	}
}

func TestAnEnvelopeAloneNeedsOnlyAPortableHeader(t *testing.T) {
	m := transport.Message{Envelope: &transport.Envelope{Exchange: "é", RoutingKey: "\x00"}}
	Wrap(&m)
	assert.Equal(t, map[string]any{"runnel-fields": "v=1&exchange=%C3%A9&routing_key=%00"}, m.Headers)
}

func TestACopyThatWasRoutedAgain(t *testing.T) {
	for fields, want := range map[string]transport.Envelope{
		"routing_key=first": {RoutingKey: "first", Priority: 1},
		"subject=s":         {Exchange: "later", RoutingKey: "second", Subject: "s", Priority: 1},
	} {
		m := transport.Message{
			Headers: map[string]any{"runnel-fields": "v=1&" + fields}, Envelope: &transport.Envelope{Exchange: "later", RoutingKey: "second", Priority: 1},
		}
		Unwrap(&m)
		assert.Equal(t, transport.Message{Envelope: &want}, m)
	}
}

func TestDamageIsMarked(t *testing.T) {
	for _, fields := range []string{"future=1", "priority=256", "id=%", "headers=1"} {
		m := transport.Message{Headers: map[string]any{"runnel-fields": "v=1&subject=s&" + fields}}
		Unwrap(&m)
		assert.Equal(t, transport.Message{Partial: true, Envelope: &transport.Envelope{Subject: "s"}}, m, fields)
	}
}

func TestTheFullestMessageFitsAPart(t *testing.T) {
	short, odd := strings.Repeat("s", 255), strings.Repeat("\xff", 255)
	for name, value := range map[string]any{"bytes": []byte{}, "list": []any{uint64(1), "\xff"}, "number": uint64(1 << 40), "text": odd + odd} {
		for _, text := range []string{short, odd} {
			m := transport.Message{Stream: "s", Producer: short, Partial: true, Headers: map[string]any{}, Envelope: &transport.Envelope{
				Exchange: text, RoutingKey: text, ReplyTo: text, Subject: text,
			}}
			for _, p := range Properties(&m) {
				*p.Value = text
			}
			key := func(i int) string { return short[:100] + strconv.Itoa(i) }
			for m.Validate() == nil {
				m.Headers[key(len(m.Headers))] = value
			}
			delete(m.Headers, key(len(m.Headers)-1))
			Wrap(&m)
			assert.Less(t, len(amqp10.Append(nil, &m)), split.FullSize-transport.MaxBodyBytes-128, name)
		}
	}
}

// FuzzForward checks that whatever is read can be sent on, and reads the same again.
func FuzzForward(f *testing.F) {
	read := func(stored []byte) transport.Message {
		m := transport.Message{Stream: "s"}
		new(amqp10.Decoder).Decode(stored, &m)
		Unwrap(&m)
		return m
	}
	seed := transport.Message{
		Stream: "s", Body: []byte("b"), ID: "\xff", Envelope: &transport.Envelope{Exchange: "e", Priority: 1},
		Headers: map[string]any{"l": []any{uint64(1), map[string]any{"k": "\xff"}}, "b": []byte("b")},
	}
	f.Add(amqp10.Append(nil, &seed))
	Wrap(&seed)
	f.Add(amqp10.Append(nil, &seed))
	f.Fuzz(func(t *testing.T, stored []byte) {
		original := read(stored)
		if err := original.Validate(); err != nil {
			require.ErrorIs(t, err, transport.ErrTooLarge)
			return
		}
		original.Producer = "" // a producer sets its own
		wrapped := original
		Wrap(&wrapped)
		if !Needed(&original) {
			require.Equal(t, original, wrapped)
		}
		require.Equal(t, original, read(amqp10.Append(nil, &wrapped)))
	})
}
