package amqp10

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
)

func annotated(key, value string) string {
	return "005372" + compound("d1", 2, key+" "+value)
}

func withHeader(value string) string {
	return "005374" + compound("d1", 4, "a101'h' "+value+" a104'next' 41")
}

func withProperties(fields string) string { return "005373" + compound("d0", 13, fields) }

// convertedFrom091 is how the broker stores a plain AMQP 0-9-1 publish.
func convertedFrom091(body string) string {
	return "005370 c00605 4140404040" +
		"005372" + compound("d1", 4, "a30a'x-exchange' a100 a30d'x-routing-key' a106'orders'") +
		"005373 c00e0d" + strings.Repeat("40", 13) + "005374 c10100" + body
}

type bodyCase struct {
	encoded, body string
	partial       bool
}

func bodyCases() map[string]bodyCase {
	const footer = "005378 c10100"
	undecoded := func(encoded string) bodyCase { return bodyCase{encoded, encoded, true} }
	return map[string]bodyCase{
		"no bytes":              {"", "", false},
		"no body":               {footer, "", false},
		"empty":                 {emptyBody, "", false},
		"vbin8":                 {"005375 a005'hello'", "'hello'", false},
		"vbin32":                {"005375 b000000002'hi'", "'hi'", false},
		"footer":                {"005375 a002'hi'" + footer, "'hi'", false},
		"joined":                {"005375 a001'a'" + emptyBody + "005375 b000000001'b'" + footer, "'ab'", false},
		"joined and empty":      {emptyBody + emptyBody, "", false},
		"long descriptor":       {"00 800000000000000075 a002'hi'", "'hi'", false},
		"symbolic descriptor":   {"00 a310'amqp:data:binary' a002'hi'", "'hi'", false},
		"string value":          {"00 b300000011'amqp:amqp-value:*' a102'hi'", "'hi'", false},
		"binary value":          {"005377 a002'hi'" + footer, "'hi'", false},
		"number value":          {"005377 5401" + footer, "005377 5401", true},
		"sequences":             {"005376 45 005376 c00201 41" + footer, "005376 45 005376 c00201 41", true},
		"described binary key":  undecoded("005377 c10802 005301a00100 40"),
		"data and value":        undecoded("005375 a001'a' 005377 a101'b'"),
		"data that is a string": undecoded("005375 a101'a'"),
		"text":                  undecoded("'plain text'"),
		"cut short":             undecoded("005375 a009'hello'"),
		"false length":          undecoded("005375 b0ffffffff'hello'"),
		"trailing byte":         undecoded("005375 a005'hello' 00"),
		"unknown section":       undecoded("005379 40"),
		"foreign descriptor":    undecoded("00 800000000100000075 a000"),
		"endless descriptors":   undecoded("005377" + strings.Repeat("00", 1000)),
	}
}

func TestBodies(t *testing.T) {
	for name, c := range bodyCases() {
		t.Run(name, func(t *testing.T) {
			m := decode(wire(c.encoded))
			assert.Equal(t, transport.Message{Body: wire(c.body), Partial: c.partial}, m)
			assert.Equal(t, len(m.Body), cap(m.Body))
		})
	}
}

type fieldCase struct {
	encoded string
	want    transport.Message
}

func fieldCases() map[string]fieldCase {
	long := strings.Repeat("x", 256)
	partial := transport.Message{Partial: true}
	header := func(key string, value any) transport.Message {
		return transport.Message{Headers: map[string]any{key: value}}
	}
	enveloped := func(e transport.Envelope) transport.Message { return transport.Message{Envelope: &e} }
	death := compound("d1", 10, `a305'queue' a101'q' a305'count' 5302 a303'ttl' 5209
		a30a'first-time' 8300000000000003e8 a309'last-time' 8300000000000007d0`)
	return map[string]fieldCase{
		"from AMQP 0-9-1":          {convertedFrom091(""), enveloped(transport.Envelope{RoutingKey: "orders"})},
		"priority and ttl":         {"005370 c00603 42 5007 5209", enveloped(transport.Envelope{Priority: 7, TTL: 9 * time.Millisecond})},
		"reply to a queue":         {withProperties("40404040 a10d'/queues/a%20b'"), enveloped(transport.Envelope{ReplyTo: "a b"})},
		"subject that is a number": {withProperties("404040 5201"), partial},
		"footer":                   {"005378 c10702 a303'x-b' 41", header("x-amqp-1.0-footer", wire("005378 c10702 a303'x-b' 41"))},
		"ignored sections":         {"005370 45 005371 c10702 a303'x-a' 41 005378 c10100", transport.Message{}},
		"empty sections":           {"005372 40 005373 45 005374 40", transport.Message{}},
		"other properties": {
			withProperties("40 a001'u' a101't' a101's' a101'r' 40 40 40 830000000000000001 40 40 5201 a101'g'"),
			enveloped(transport.Envelope{
				UserID: "u", To: "t", Subject: "s", ReplyTo: "r", ExpiresAt: time.UnixMilli(1).UTC(), GroupSequence: 1, ReplyToGroupID: "g",
			}),
		},
		"symbolic descriptors": {
			`00 a310'amqp:header:list' 45 00 a31d'amqp:delivery-annotations:map' 40
			 00 a31c'amqp:message-annotations:map' c11202 a30c'x-basic-type' a101't'
			 00 a314'amqp:properties:list' c00401 a101'i'
			 00 a31f'amqp:application-properties:map' c10502 a101'h' 41 00 a30f'amqp:footer:map' 40`,
			transport.Message{Type: "t", ID: "i", Headers: map[string]any{"h": true}},
		},
		"ulong ids": {withProperties("80ffffffffffffffff 40404040 44"), transport.Message{ID: "18446744073709551615", CorrelationID: "0"}},
		"uuid id": {
			withProperties("98 00112233445566778899aabbccddeeff"),
			transport.Message{ID: "urn:uuid:00112233-4455-6677-8899-aabbccddeeff"},
		},
		"binary id":           {withProperties("a001ff"), header("x-message-id", []byte{0xff})},
		"long correlation id": {withProperties("4040404040 b100000100'" + long + "'"), header("x-correlation-id", long)},
		"boolean id":          {withProperties("41"), partial},
		"long content type":   {withProperties("404040404040 b300000100'" + long + "'"), partial},
		"fraction of a second": {
			withProperties("404040404040404040 8300000000000007cf"), transport.Message{Time: time.Unix(1, 0).UTC()},
		},
		"time that is a number": {withProperties("404040404040404040 5501"), partial},
		"broken property":       {withProperties("a101'i' a109"), transport.Message{ID: "i", Partial: true}},
		"properties not a list": {"005373 41", partial},
		"headers not a map":     {"005374 45", partial},
		"key without value":     {annotated("a303'x-a'", ""), partial},

		"foreign annotation":    {annotated("a303'x-a'", "5001"), header("x-a", uint8(1))},
		"string annotation key": {annotated("a103'x-a'", "41"), header("x-a", true)},
		"unprefixed annotation": {annotated("a301'a'", "41"), partial},
		"ulong annotation key":  {annotated("5301", "41"), partial},
		"long key":              {"005374" + compound("d1", 2, "b100000100'"+long+"' 41"), partial},
		"broker annotation":     {annotated("a310'x-basic-priority'", "5001"), enveloped(transport.Envelope{Priority: 1})},
		"cc":                    {annotated("a304'x-cc'", "c00401 a101'q'"), header("CC", []any{"q"})},
		"received time":         {annotated("a31c'x-opt-rabbitmq-received-time'", "8300000000000007cf"), header("timestamp_in_ms", int64(1999))},
		"deaths": {annotated("a30c'x-opt-deaths'", compound("f0", 1, death)), header("x-death", []any{map[string]any{
			"queue": "q", "count": int64(2), "original-expiration": "9", "time": time.Unix(1, 0).UTC(),
		}})},
		"key among properties": {"005374 c11202 a10c'x-runnel-key' a101'k'", transport.Message{Key: "k"}},
		"key that is a number": {annotated("a30c'x-runnel-key'", "5401"), partial},
		"ulong sequence":       {annotated("a311'x-runnel-sequence'", "5309"), transport.Message{Sequence: 9}},
		"negative sequence":    {annotated("a311'x-runnel-sequence'", "55ff"), partial},
		"text sequence":        {annotated("a311'x-runnel-sequence'", "a101'1'"), partial},
	}
}

func TestForeignFields(t *testing.T) {
	for name, c := range fieldCases() {
		t.Run(name, func(t *testing.T) {
			c.want.Body = []byte("b")
			assert.Equal(t, c.want, decode(wire(c.encoded+" 005375 a001'b'")))
		})
	}
}

func TestOnlyRoutedMessagesHaveAnEnvelopeAndShareIt(t *testing.T) {
	var d Decoder
	messages := []transport.Message{{Stream: "other"}, {Stream: "orders"}, {Stream: "other"}}
	for i := range messages {
		d.Decode(wire(convertedFrom091(emptyBody)), &messages[i])
	}
	assert.Nil(t, messages[1].Envelope)
	assert.Equal(t, "orders", messages[0].RoutingKey())
	assert.Same(t, messages[0].Envelope, messages[2].Envelope)
}

func foreignValues() map[string]any {
	return map[string]any{
		"5600": false, "5601": true, "54fd": int32(-3), "55fb": int64(-5),
		"43": uint32(0), "44": uint64(0), "53ff": uint64(255), "80ffffffffffffffff": uint64(1<<64 - 1),
		"a301's'": "s", "b300000001's'": "s", "a000": []byte{}, "b000000001ff": []byte{0xff},
		"8300000000000007cf":       time.Unix(1, 0).UTC(),
		"83fffffffffffff831":       time.Unix(-1, 0).UTC(),
		"45":                       []any{},
		"c00502 40 a101'a'":        []any{nil, "a"},
		"c10502 a301'k' 45":        map[string]any{"k": []any{}},
		"e00402 54 01ff":           []any{int32(1), int32(-1)},
		"e00702 a3 01'a' 02'bc'":   []any{"a", "bc"},
		"e00203 41":                []any{true, true, true},
		"d0 00000005 ffffffff 41":  []any{true},
		"f0 00000005 00000000 a1 ": []any{},
	}
}

func TestForeignHeaderValues(t *testing.T) {
	for encoded, want := range foreignValues() {
		assert.Equal(t, transport.Message{Headers: map[string]any{"h": want, "next": true}}, decode(wire(withHeader(encoded))), encoded)
	}
}

func nested(depth int) string {
	value := "40"
	for range depth {
		value = compound("d0", 1<<31, value)
	}
	return value
}

func unrepresentableValues() map[string]string {
	return map[string]string{
		"uuid": "98" + strings.Repeat("00", 16), "char": "7300000041", "decimal": "7400000000",
		"NaN": "727fc00000", "infinity": "827ff0000000000000", "boolean 2": "5602", "unassigned code": "5f00",
		"described":         "00 005301 40 a101'a'",
		"number as map key": "c10402 5401 40",
		"odd map":           "c10401 a101'k'",
		"char in a list":    "c00601 7300000041",
		"list without room": "c000",
		"array of nothing":  "e00100",
		"described array":   "e00601 00 5301 50 01",
		"array cut short":   "f0 00000006 ffffffff 50 01",
		"array with excess": "e00401 50 0102",
		"billions of nulls": "f0 00000005 ffffffff 40",
		"too deep":          nested(MaxDepth + 1),
	}
}

func TestUnrepresentableHeaderIsDroppedAlone(t *testing.T) {
	for name, encoded := range unrepresentableValues() {
		assert.Equal(t, transport.Message{Headers: map[string]any{"next": true}, Partial: true}, decode(wire(withHeader(encoded))), name)
	}
	assert.False(t, decode(wire(withHeader(nested(MaxDepth)))).Partial)
}

func TestUndecodableMessageKeepsOnlyItsPlace(t *testing.T) {
	data := wire(withProperties("a101'i'") + "ff")
	m := transport.Message{Stream: "s", Offset: 3}
	new(Decoder).Decode(data, &m)
	assert.Equal(t, transport.Message{Stream: "s", Offset: 3, Body: data, Partial: true}, m)
}

func TestOnlyTheBodyAliasesTheInput(t *testing.T) {
	data := wire(annotated("a30c'x-runnel-key'", "a101'k'") + withProperties("a101'i' 40404040 a001'c' a301't'") +
		withHeader("c00702 a001'b' a101's'") + "005375 a001'b'")
	m := decode(data)
	clear(data)
	assert.Equal(t, transport.Message{
		Body: []byte{0}, Key: "k", ID: "i", ContentType: "t",
		Headers: map[string]any{"h": []any{[]byte("b"), "s"}, "next": true, "x-correlation-id": []byte("c")},
	}, m)
}

func TestMemoryIsProportionalToInput(t *testing.T) {
	const count = 10_000
	for name, value := range map[string]string{
		"arrays of empty lists": compound("f0", count, "e0"+strings.Repeat("020445", count)),
		"maps":                  compound("f0", count, "c1"+strings.Repeat("04ffa10040", count)),
		"false counts":          nested(MaxDepth),
	} {
		data := wire(withHeader(value))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		m := decode(data)
		runtime.ReadMemStats(&after)
		require.False(t, m.Partial, name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<10+128*len(data)), name)
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range bodyCases() {
		f.Add(wire(c.encoded))
	}
	for _, c := range fieldCases() {
		f.Add(wire(c.encoded + emptyBody))
	}
	for value := range foreignValues() {
		f.Add(wire(withHeader(value)))
	}
	for _, value := range unrepresentableValues() {
		f.Add(wire(withHeader(value)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m := decode(data)
		require.LessOrEqual(t, len(m.Body), len(data))
		require.Equal(t, len(m.Body), cap(m.Body))
		require.Equal(t, len(m.Body) == 0, m.Body == nil)
		require.Equal(t, len(m.Headers) == 0, m.Headers == nil)

		m.Partial, m.Envelope = false, nil // package forward carries those
		if m.Validate() == nil {
			require.Equal(t, m, decode(Append(nil, &m)))
		}
	})
}

func FuzzDecodeHeaderValue(f *testing.F) {
	for value := range foreignValues() {
		f.Add(wire(value))
	}
	for _, value := range unrepresentableValues() {
		f.Add(wire(value))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		data := openSection(nil, sectionApplicationProperties, codeMap8)
		data = closeSection(append(appendText(data, codeString8, "h"), value...), 0, 2)
		m := decode(append(data, wire("005375 a001'b'")...))
		require.Equal(t, "b", string(m.Body), "no header may cost the body")
		_, kept := m.Headers["h"]
		require.True(t, kept || m.Partial, "the header vanished unmarked")
	})
}

func TestHeaderValuesAreLimitedInNumber(t *testing.T) {
	for count, partial := range map[int]bool{maxValues - 2: false, maxValues: true, 16 * maxValues: true} {
		var (
			d Decoder
			m transport.Message
		)
		d.Decode(wire(withHeader(compound("d0", uint32(count), strings.Repeat("40", count)))), &m)
		assert.Equal(t, partial, m.Partial, count)
		assert.Equal(t, maxValues*valueBytes, d.HeaderBytes, count)
	}
}
