package notation

import (
	"strconv"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func TestSize(t *testing.T) {
	for text, want := range map[string]int64{
		"1": 1, "100B": 100, "5GB": 5e9, "5gb": 5e9, "5GiB": 5 << 30, "1.5 kB": 1500, "0.5MiB": 1 << 19,
		"010": 10, "9223372036854775807": 1<<63 - 1,
	} {
		got, err := Size(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"": "want a size", "5G": "units are", "-1": "want a size", "1,000": "want a size", "1e3": "want a size",
		"0": "above zero", "1.5": "whole number", "9223372036854775808": "too large", "9999999TiB": "too large",
	} {
		_, err := Size(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestFormatSize(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 999: "999 B", 1500: "1.5 kB", 999_999: "1.0 MB", 1<<63 - 1: "9.2 EB"} {
		assert.Equal(t, want, FormatSize(bytes))
	}
}

func TestAge(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"7D": 7 * day, "7d": 7 * day, "1h30m": 90 * time.Minute, "1M": 30 * day, "1m": time.Minute, "2Y": 730 * day, "5s": 5 * time.Second,
	} {
		got, err := Age(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"": "want an age", "7": "want an age", "500ms": "want an age", "1.5h": "want an age", "-1h": "want an age",
		"0s": "above zero", "300Y": "too long", "200Y200Y": "too long",
	} {
		_, err := Age(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestPositions(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	now := time.Date(2025, 7, 1, 12, 0, 0, 0, berlin)
	utc := func(month time.Month, day, hour, minute int) streams.Position {
		return streams.At(time.Date(2025, month, day, hour, minute, 0, 0, time.UTC))
	}
	for text, want := range map[string]streams.Position{
		"first": streams.First(), "last": streams.Last(), "next": streams.Next(), "0": streams.Offset(0), "2025": streams.Offset(2025),
		"15m": utc(7, 1, 9, 45), "15m ago": utc(7, 1, 9, 45),
		"2025-01-02T03:04:00Z": utc(1, 2, 3, 4), "2025-01-02 03:04:00.5+02:00": utc(1, 2, 1, 4), "2025-01-02t03:04z": utc(1, 2, 3, 4),
		"2025-01-02 03:04": utc(1, 2, 2, 4), "2025-06-02T03:04:00": utc(6, 2, 1, 4), "2025-06-02": utc(6, 1, 22, 0),
		"2025-03-30 03:00": utc(3, 30, 1, 0), "2025-03-30 01:59": utc(3, 30, 0, 59),
		"now": streams.Next(), "-10m": utc(7, 1, 9, 50), "10min": utc(7, 1, 9, 50), "1 hour 5 mins ago": utc(7, 1, 8, 55),
		"1w": utc(6, 24, 10, 0), "1M": utc(6, 1, 10, 0), "@1735787040": utc(1, 2, 3, 4),
		"14:02": utc(7, 1, 12, 2), "9:02:00": utc(7, 1, 7, 2), "today": utc(6, 30, 22, 0), "yesterday": utc(6, 29, 22, 0),
		"Yesterday 14:02": utc(6, 30, 12, 2), "yesterday UTC": utc(6, 30, 0, 0), "14:02 UTC": utc(7, 1, 14, 2),
		"23:00 -11":            utc(7, 1, 10, 0), // where it is still the 30th
		"2025-01-02 03:04 UTC": utc(1, 2, 3, 4), "2025-01-02T03:04:00+0000": utc(1, 2, 3, 4), "2025-01-02 +0530": utc(1, 1, 18, 30),
		"2025-01-02 03:04:00.123 +0100 CET": utc(1, 2, 2, 4), "2025-10-26 02:30 +0100": utc(10, 26, 1, 30), "2025-01-02T3:04:00,5Z": utc(1, 2, 3, 4),
	} {
		got, err := Start(text, now)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"": "want first", "-5": "want first", "01/02/2025": "want first", "2025-02-30": "want first",
		"25:00": "want first", "UTC": "want first", "2025-01-02-05": "want first", "14:02 CET": "want first", "14:02 +9900": "want first",
		"10ms": "want first", "+10m": "want first", "2025-01-0203:04": "want first",
		"2025-03-30 02:30": "skipped that time",
		"2025-10-26 02:30": "2025-10-26T02:30:00+02:00 or 2025-10-26T02:30:00+01:00",
	} {
		_, err := Start(text, now)
		assert.ErrorContains(t, err, want, text)
	}

	end, err := Stop("end", now)
	require.NoError(t, err)
	assert.Equal(t, streams.End(), end)
	_, err = Stop("first", now)
	assert.ErrorContains(t, err, "want end")
}

func FuzzNotation(f *testing.F) {
	for _, seed := range []string{"5GB", "1.5KiB", "1h30m", "42", "2025-01-02 03:04", "2025-01-02T03:04:05Z", "first", "yesterday 14:02 +0100", "2 weeks"} {
		f.Add(seed)
	}
	now := time.Unix(1_700_000_000, 0).UTC()
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := Size(text); err == nil {
			again, err := Size(strconv.FormatInt(size, 10))
			require.NoError(t, err)
			require.Equal(t, size, again)
		}
		position, err := Start(text, now)
		if exact, exactErr := time.Parse(time.RFC3339, text); exactErr == nil {
			require.NoError(t, err)
			require.Equal(t, streams.At(exact), position)
		}
		if age, ageErr := Age(text); ageErr == nil {
			require.Positive(t, age)
			require.NoError(t, err)
			require.Equal(t, streams.At(now.Add(-age)), position)
		}
	})
}
