package offsets_test

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
)

// These bytes are in users' stores. Add to them, but never change them.
func TestRecordGoldenBytes(t *testing.T) {
	since := time.Date(2025, 1, 2, 3, 4, 5, 0, time.UTC)
	for golden, checkpoint := range map[string]offsets.Checkpoint{
		`{"v":1,"next":0}`:  {},
		`{"v":1,"next":42}`: {Next: 42},
		`{"v":1,"next":1,"fingerprint":"00000000deadbeef"}`: {Next: 1, Fingerprint: 0xdeadbeef},
		`{"v":1,"next":1,"index":7}`:                        {Next: 1, Index: 7},
		`{"v":1,"next":1,"passed":7}`:                       {Next: 1, Passed: 7},
		`{"v":1,"next":0,"since":"2025-01-02T03:04:05Z"}`:   {Since: since},
		`{"v":1,"next":18446744073709551615,"fingerprint":"ffffffffffffffff","passed":18446744073709551615,"since":"2025-01-02T03:04:05Z"}`: {
			Next: math.MaxUint64, Fingerprint: math.MaxUint64, Passed: math.MaxUint64, Since: since,
		},
	} {
		data, err := json.Marshal(checkpoint)
		require.NoError(t, err)
		assert.Equal(t, golden, string(data))

		decoded := offsets.Checkpoint{Next: 9, Fingerprint: 9, Passed: 9, Since: time.Unix(9, 0)}
		require.NoError(t, decoded.UnmarshalJSON([]byte(golden)))
		assert.True(t, decoded == checkpoint, "%s gave %+v", golden, decoded)
	}
}

func TestRecordKeepsSinceInUTC(t *testing.T) {
	local := time.Date(2025, 1, 2, 4, 4, 5, 0, time.FixedZone("", 3600))
	data, err := offsets.Checkpoint{Since: local}.MarshalJSON()
	require.NoError(t, err)
	assert.Equal(t, `{"v":1,"next":0,"since":"2025-01-02T03:04:05Z"}`, string(data))

	var decoded offsets.Checkpoint
	require.NoError(t, decoded.UnmarshalJSON([]byte(`{"v":1,"next":0,"since":"2025-01-02T04:04:05+01:00"}`)))
	assert.True(t, decoded == offsets.Checkpoint{Since: local.UTC()})
}

func TestRecordIgnoresLayoutAndUnknownFields(t *testing.T) {
	var decoded offsets.Checkpoint
	require.NoError(t, decoded.UnmarshalJSON([]byte("{ \"note\": [1], \"next\": 3, \"v\": 1 }\n")))
	assert.Equal(t, offsets.Checkpoint{Next: 3}, decoded)
}

func TestRecordRefusesWhatItCannotTrust(t *testing.T) {
	for data, cause := range map[string]string{
		``:                                    "unexpected end",
		`{"v":1,"next":4`:                     "unexpected end",
		`{"v":1,"next":4}x`:                   "invalid character",
		`null`:                                "no version",
		`{"next":4}`:                          "no version",
		`{"v":2,"next":"elsewhere"}`:          "version 2 is from a newer release",
		`{"v":1}`:                             `"next" is missing`,
		`{"v":1,"next":4,"index":-1}`:         "index",
		`{"v":1,"next":-1}`:                   "next",
		`{"v":1,"next":18446744073709551616}`: "next",
		`{"v":1,"next":4,"fingerprint":"xy"}`: "fingerprint",
		`{"v":1,"next":4,"since":"Tuesday"}`:  "Tuesday",
	} {
		kept := offsets.Checkpoint{Next: 9}
		err := kept.UnmarshalJSON([]byte(data))
		require.ErrorIs(t, err, offsets.ErrBadRecord, data)
		assert.ErrorContains(t, err, cause, data)
		assert.Equal(t, offsets.Checkpoint{Next: 9}, kept, data)
	}
}
