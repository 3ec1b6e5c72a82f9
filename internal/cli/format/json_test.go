package format

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/streams"
)

func fullMessage() streams.Message {
	when := time.Unix(1_700_000_000, 0).UTC()
	return streams.Message{
		Stream: "s", Offset: 7, Index: 65_534, Body: []byte{0, 0xff}, Key: "k\x1b\u009b\u202e", Filter: `f"\`, Sequence: math.MaxInt64, Producer: "p",
		ID: "id", CorrelationID: "c", ContentType: "a/b", ContentEncoding: "gzip", Type: "t", AppID: "app", Time: when, Partial: true,
		Headers: map[string]any{
			"nil": nil, "bool": true, "text": "é\ufffd😀", "numeral": "12", "time": when,
			"int8": int8(-128), "int16": int16(-2), "int32": int32(3), "int64": int64(-4), "big": int64(math.MinInt64),
			"uint8": uint8(255), "uint16": uint16(5), "uint32": uint32(math.MaxUint32), "uint64": uint64(math.MaxUint64),
			"float32": float32(0.1), "float64": 0.1, "whole": 2.0, "tiny": 5e-324, "huge": 1e300, "infinite": math.Inf(-1),
			"bytes": []byte{1}, "list": []any{int8(1), []any{}}, "map": map[string]any{"int8": "x"},
		},
	}
}

func TestJSONRoundTrip(t *testing.T) {
	want := fullMessage()
	line := AppendJSON(nil, &want)
	assert.False(t, strings.ContainsFunc(string(line), console.Unsafe))

	// This is what tools that hold every number as a float make of it.
	var generic any
	require.NoError(t, json.Unmarshal(line, &generic))
	rewritten, err := json.MarshalIndent(generic, " ", " ")
	require.NoError(t, err)

	for _, text := range [][]byte{line, rewritten} {
		got, err := ParseJSON(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestJSONShape(t *testing.T) {
	m := streams.Message{Stream: "s", Offset: 1, Body: []byte("a\n"), Key: "k", Headers: map[string]any{"n": int64(1), "b": int32(2)}}
	assert.Equal(t, `{"stream":"s","offset":1,"body":"a\n","headers":{"b":{"int32":2},"n":1},"key":"k"}`, string(AppendJSON(nil, &m)))

	m = streams.Message{Stream: "s", Offset: 1, Index: 2}
	assert.Equal(t, `{"stream":"s","offset":1,"index":2,"body":""}`, string(AppendJSON(nil, &m)))

	m = streams.Message{Body: make([]byte, streams.MaxBodyBytes+1)}
	assert.Less(t, len(AppendJSON(nil, &m)), 2*len(m.Body))
}

func TestJSONAsPeopleWriteIt(t *testing.T) {
	got, err := ParseJSON([]byte(` { "body": "\u00e9\ud83d\ude00\\ud800", "body_base64": null, "key": null, "headers": {"n": 9007199254740993, "f": 1.0} } `))
	require.NoError(t, err)
	assert.Equal(t, streams.Message{Body: []byte(`é😀\ud800`), Headers: map[string]any{"n": int64(9007199254740993), "f": 1.0}}, got)
}

func TestTimeSpellings(t *testing.T) {
	for _, text := range []string{"2025-01-02T03:04:05Z", "2025-01-02 04:04:05+01:00", "2025-01-02T04:04:05+0100"} {
		m, err := ParseJSON([]byte(`{"time":"` + text + `"}`))
		require.NoError(t, err)
		assert.Equal(t, time.Date(2025, 1, 2, 3, 4, 5, 0, time.UTC), m.Time)
	}
}

func TestBadJSON(t *testing.T) {
	for line, want := range map[string]string{
		`hello`:                                  "not JSON",
		`{"body":"a"} {}`:                        "not JSON",
		"{\"body\":\"\xe9\"}":                    "not valid UTF-8",
		`{"body":"\ud83d!"}`:                     "half of a surrogate pair",
		`{"headers":{"\ude00":1}}`:               "half of a surrogate pair",
		`"a"`:                                    "want a JSON object",
		`[{"body":"a"}]`:                         "is a JSON array",
		` [`:                                     "is a JSON array",
		`null`:                                   "want a JSON object",
		`{"Body":"a"}`:                           `unknown field "Body"`,
		`{"bdy":null}`:                           `unknown field "bdy"`,
		`{"body":"a","body":"b"}`:                `"body" appears twice`,
		`{"body":"","body_base64":""}`:           "not both",
		`{"body":{"a":1}}`:                       `field "body": want a string`,
		`{"body_base64":"*"}`:                    "base64",
		`{"sequence":-1}`:                        "fits uint64",
		`{"time":5}`:                             "RFC 3339",
		`{"partial":1}`:                          "true or false",
		`{"headers":[]}`:                         "want a JSON object",
		`{"headers":{"a":9223372036854775808}}`:  `"a": want a whole number that fits int64`,
		`{"headers":{"a":{"int8":128}}}`:         "fits int8",
		`{"headers":{"a":{"uint8":256}}}`:        "fits uint8",
		`{"headers":{"a":{"float32":1e99}}}`:     "fits float32",
		`{"headers":{"a":{"list":null}}}`:        "want a JSON array",
		`{"headers":{"a":{}}}`:                   "one type and its value",
		`{"headers":{"a":[1]}}`:                  "one type and its value",
		`{"headers":{"a":{"int8":1,"int16":1}}}`: "one type and its value",
		`{"headers":{"a":` + strings.Repeat(`{"list":[`, 200) + strings.Repeat(`]}`, 200) + `}}`: "nested too deeply",
	} {
		_, err := ParseJSON([]byte(line))
		assert.ErrorContains(t, err, want, line)
	}
}

func FuzzParseJSON(f *testing.F) {
	f.Add(AppendJSON(nil, new(fullMessage())))
	f.Add([]byte(`{"body":"\ud83d\ude00","headers":{"a":{"float64":"NaN"},"b":-0.0}}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		m, err := ParseJSON(line)
		if err != nil {
			return
		}
		var members map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(line, &members))
		require.NoError(t, eachMember(bytes.TrimSpace(line), func(name string, value json.RawMessage) error {
			require.Equal(t, members[name], value)
			delete(members, name)
			return nil
		}))
		require.Empty(t, members)
		if m.Validate() != nil {
			return
		}
		written := AppendJSON(nil, &m)
		again, err := ParseJSON(written)
		require.NoError(t, err)
		require.Equal(t, string(written), string(AppendJSON(nil, &again)))
	})
}

func FuzzBodyRoundTrip(f *testing.F) {
	f.Add([]byte("a\"\\\x1b\u2028\ufffd"))
	f.Add([]byte{0xff})
	f.Fuzz(func(t *testing.T, body []byte) {
		line := AppendJSON(nil, &streams.Message{Body: body})
		require.False(t, strings.ContainsFunc(string(line), console.Unsafe))
		m, err := ParseJSON(line)
		require.NoError(t, err)
		require.Equal(t, string(body), string(m.Body))
		text := strings.ToValidUTF8(string(body), "") + "😀"
		require.Equal(t, len(text)+len("😀é"), unescapedSize(append(bytes.TrimSuffix(appendString(nil, text)[1:], []byte(`"`)), `\ud83d\ude00\u00e9`...)))
	})
}
