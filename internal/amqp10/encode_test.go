package amqp10

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/runnel/runnel/transport"
)

const emptyBody = " 005375 a000"

func TestAppendWritesSections(t *testing.T) {
	xs := func(n int) string { return strings.Repeat("x", n) }
	for name, c := range map[string]struct {
		message transport.Message
		want    string
	}{
		"nothing":           {transport.Message{Stream: "s", Offset: 1, Headers: map[string]any{}}, emptyBody},
		"longest vbin8":     {transport.Message{Body: []byte(xs(255))}, "005375 a0ff'" + xs(255) + "'"},
		"shortest vbin32":   {transport.Message{Body: []byte(xs(256))}, "005375 b000000100'" + xs(256) + "'"},
		"key":               {transport.Message{Key: "k"}, "005372 c11202 a30c'x-runnel-key' a101'k'" + emptyBody},
		"producer":          {transport.Message{Producer: "p"}, "005372 c11702 a311'x-runnel-producer' a101'p'" + emptyBody},
		"sequence":          {transport.Message{Sequence: 7}, "005372 c11602 a311'x-runnel-sequence' 5307" + emptyBody},
		"filter":            {transport.Message{Filter: "f"}, "005372 c11b02 a315'x-stream-filter-value' a101'f'" + emptyBody},
		"type":              {transport.Message{Type: "t"}, "005372 c11202 a30c'x-basic-type' a101't'" + emptyBody},
		"only an x- header": {transport.Message{Headers: map[string]any{"x-a": true}}, "005372 c10702 a303'x-a' 41" + emptyBody},
		"field wins over header": {
			transport.Message{Key: "k", Headers: map[string]any{transport.KeyHeader: "other"}},
			"005372 c11202 a30c'x-runnel-key' a101'k'" + emptyBody,
		},
		"longest list8":   {transport.Message{ID: xs(252)}, "005373 c0ff01 a1fc'" + xs(252) + "'" + emptyBody},
		"shortest list32": {transport.Message{ID: xs(253)}, "005373 d0 00000103 00000001 a1fd'" + xs(253) + "'" + emptyBody},
		"all sections in order": {
			transport.Message{
				ID: "i", CorrelationID: "c", ContentType: "t", ContentEncoding: "e", Time: time.Unix(1, 0), AppID: "a",
				Headers: map[string]any{"h": nil, "x-a": true}, Body: []byte("b"),
			},
			`005372 c10702 a303'x-a' 41
			 005373 c01e0b a101'i' 40404040 a101'c' a301't' a301'e' 40 8300000000000003e8 a101'a'
			 005374 c10502 a101'h' 40
			 005375 a001'b'`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, wire("'before'"+c.want), Append([]byte("before"), &c.message))
		})
	}
}

func TestAppendKeepsTheWidthOfValues(t *testing.T) {
	for want, value := range map[string]any{
		"42": false, "51fd": int8(-3), "61fffd": int16(-3),
		"547f": int32(127), "7100000080": int32(128), "71fffffffd": int32(-3),
		"5503": 3, "810000000000000080": int64(128), "81fffffffffffffffd": -3,
		"5003": uint8(3), "600003": uint16(3), "52ff": uint32(255), "7000000100": uint32(256),
		"723fc00000": float32(1.5), "823ff8000000000000": 1.5,
		"8300000000000007d0": time.Unix(2, 0), "a102c3a9": "é",
	} {
		assert.Equal(t, wire(want), appendValue(nil, value), "%T %[1]v", value)
	}
}

func TestRoundTrip(t *testing.T) {
	var decoder Decoder // shared, so that its cache fills and evicts
	rapid.Check(t, func(t *rapid.T) {
		sent := validMessage(t)
		var got transport.Message
		decoder.Decode(Append(nil, &sent), &got)
		require.Equal(t, delivered(sent), got)
	})
}
