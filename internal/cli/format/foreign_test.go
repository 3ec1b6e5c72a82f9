package format

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/streams"
)

// foreigner makes the messages that a reader can deliver from other clients.
type foreigner struct{ *rand.Rand }

func oneOf[T any](f foreigner, choices ...T) T { return choices[f.IntN(len(choices))] }

func (f foreigner) text() string {
	unit := oneOf(f, "", "a", "b", "x-", "CC", "é", "\xff", "\xfe", "\x00", `"\`, "\u2028", "urn:uuid:", "amqp-1.0")
	if f.IntN(2000) == 0 {
		return strings.Repeat("a", maxFieldBytes)
	}
	return strings.Repeat(unit, oneOf(f, 1, 1, 1, 2, 255, 256, 4096, 4097))
}

func (f foreigner) time() time.Time {
	return time.Unix(oneOf(f, 0, -1, 1_700_000_000, 1_700_000_000_000, 253402300800, -62167219201, math.MaxInt64, math.MinInt64, int64(f.Uint64())), 0).UTC()
}

func (f foreigner) value(depthLeft int) any {
	switch kind := f.IntN(12); {
	case kind < 6:
		return f.text()
	case kind == 6:
		return f.time()
	case kind == 7 && depthLeft > 0:
		levels := oneOf(f, 1, depthLeft)
		value := f.value(depthLeft - levels)
		for range levels {
			value = oneOf[any](f, []any{value}, map[string]any{"\xfe": value, "\xff": nil})
		}
		return value
	}
	return oneOf[any](f, nil, true, int8(-1), int64(f.Uint64()), f.Uint64(), f.Uint32(), f.Float32(), f.NormFloat64()*1e20, []byte{1})
}

func (f foreigner) message() streams.Message {
	m := streams.Message{Body: []byte(f.text()), Headers: map[string]any{}, Sequence: oneOf[uint64](f, 0, 1, math.MaxInt64+1), Partial: f.IntN(4) == 0, Time: f.time()}
	for _, field := range textFields(&m) {
		*field.value = oneOf(f, "", "ok", f.text())
	}
	m.Stream = oneOf(f, "", "s")
	for i := range oneOf(f, 0, 3, 30) {
		m.Headers[oneOf(f, f.text(), fmt.Sprint(i))] = oneOf(f, f.value(amqp10.MaxDepth), any(strings.Repeat("h", 4000)))
	}
	return m
}

// requireTaken checks that what read writes for m is published, and each loss counted.
func requireTaken(t *testing.T, m streams.Message) {
	f := Foreign{Defaults: map[string]any{"added": strings.Repeat("d", 4096)}}
	got, err := f.ParseJSON(AppendJSON(nil, &m))
	require.NoError(t, err)
	require.True(t, bytes.Equal(m.Body, got.Body))
	require.Equal(t, len(m.Headers), len(got.Headers)+int(f.Headers))
	require.Equal(t, m.Partial, f.Partial == 1)

	changed := 0
	for i, field := range textFields(&m) {
		// Read itself shows invalid UTF-8 as U+FFFD.
		if field.name != "producer" && string([]rune(*field.value)) != *textFields(&got)[i].value {
			changed++
		}
	}
	for _, kept := range []bool{got.Sequence == m.Sequence, got.Time.Equal(m.Time)} {
		if !kept {
			changed++
		}
	}
	require.GreaterOrEqual(t, int(f.Fields), changed)
	require.Equal(t, changed == 0, f.Fields == 0)

	sent := maps.Clone(f.Defaults)
	maps.Copy(sent, got.Headers)
	got.Body, got.Headers = nil, sent
	require.NoError(t, got.Validate())
}

func TestWhateverReadWritesIsTakenOrCounted(t *testing.T) {
	f := foreigner{rand.New(rand.NewPCG(1, 2))}
	for range 50 {
		requireTaken(t, f.message())
	}
}

func FuzzReadThenPublish(f *testing.F) {
	f.Add(amqp10.Append(nil, &streams.Message{Body: []byte("b"), ID: "i", Key: "k", Time: time.Unix(1_700_000_000_000, 0), Headers: map[string]any{"t": time.Unix(1, 0), "n": 1.5}}))
	f.Fuzz(func(t *testing.T, stored []byte) {
		var m streams.Message
		new(amqp10.Decoder).Decode(stored, &m)
		requireTaken(t, m)
	})
}

func TestAnEnvelopeSurvivesJSON(t *testing.T) {
	at := time.UnixMilli(1_700_000_000_123).UTC()
	m := streams.Message{Stream: "s", Body: []byte("b"), Envelope: &streams.Envelope{
		Exchange: "e", RoutingKey: "k", ReplyTo: "r", Subject: "s", To: "t", UserID: "u", ReplyToGroupID: "g",
		Priority: 1, TTL: time.Second, ExpiresAt: at, GroupSequence: 2, StoredAt: at,
	}}
	line := AppendJSON(nil, &m)
	assert.JSONEq(t, `{"stream":"s","offset":0,"body":"b","exchange":"e","routing_key":"k","reply_to":"r","subject":"s","to":"t",
		"user_id":"u","reply_to_group_id":"g","priority":1,"ttl_ms":1000,"expires_at":"2023-11-14T22:13:20.123Z","group_sequence":2,
		"stored_at":"2023-11-14T22:13:20.123Z"}`, string(line))
	got, err := ParseJSON(line)
	require.NoError(t, err)
	assert.Equal(t, m, got)
}

func TestForeignKeepsWhatIsValid(t *testing.T) {
	var f Foreign
	m, err := f.ParseJSON([]byte(`{"time":"55840-11-08T22:15:23Z","id":"i","headers":{"kept":{"int8":1},"x-death":"a","bytes":{"bytes":"AQ=="}}}`))
	require.NoError(t, err)
	assert.Equal(t, streams.Message{ID: "i", Headers: map[string]any{"kept": int8(1)}}, m)
	assert.Equal(t, Foreign{Headers: 2, Fields: 1}, f)

	_, err = f.ParseJSON([]byte(`{"headers":{"a":{"int8":128}}}`))
	assert.ErrorContains(t, err, "fits int8", "a mistake is not foreign")
}

func TestHugeFieldsCostNoMemoryBeyondTheLine(t *testing.T) {
	const many = 150_000
	var headers []byte
	for i := range many {
		headers = fmt.Appendf(headers, `"%x":1,`, i)
	}
	long := strings.Repeat(`\n`, 1<<20)
	for name, text := range map[string]string{
		"many headers":  `{"headers":{` + string(headers) + `"z":1}}`,
		"a long list":   `{"headers":{"a":{"list":[` + strings.Repeat("1,", 1<<20) + `1]}}}`,
		"a long header": `{"headers":{"` + long + `":"` + long + `"}}`,
		"a long id":     `{"id":"` + long + `"}`,
	} {
		line := []byte(text)
		assert.Less(t, streamtest.Allocated(func() {
			_, err := ParseJSON(line)
			assert.ErrorIs(t, err, ErrFieldTooLarge, name)
		}), 64<<10, name)
		var f Foreign
		assert.Less(t, streamtest.Allocated(func() {
			m, err := f.ParseJSON(line)
			assert.NoError(t, err, name)
			assert.NoError(t, m.Validate(), name)
		}), 8*maxFieldBytes, name)
		assert.NotZero(t, f.Headers+f.Fields, name)
	}
}

func TestABodyOverTheLimitIsNotCopied(t *testing.T) {
	const limit = 1 << 18
	for _, unit := range []string{"a", `\n`, `\u0000`} {
		fitting, over := []byte(`"`+strings.Repeat(unit, limit)+`"`), []byte(`"`+strings.Repeat(unit, limit+1)+`"`)
		body, err := parseBytes(fitting, limit)
		require.NoError(t, err)
		assert.Equal(t, limit, len(body))
		assert.Less(t, streamtest.Allocated(func() { _, err = parseBytes(over, limit) }), limit/4)
		assert.ErrorIs(t, err, streams.ErrTooLarge)
	}
}
