package notation

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/streams"
)

const timeForms = "a time such as 2026-01-02T15:04:05Z, \"2026-01-02 15:04\" (local) or 15m (ago)"

var errNotTime = errors.New("not a time")

// Start reads where to start: first, last, next, end, an offset or a time. Times
// without a zone are in that of now.
func Start(text string, now time.Time) (streams.Position, error) {
	switch text {
	case "first":
		return streams.First(), nil
	case "last":
		return streams.Last(), nil
	case "next", "end":
		return streams.Next(), nil
	}
	return offsetOrTime(text, now, "first, last, next")
}

// Stop reads where to stop: end, an offset or a time.
func Stop(text string, now time.Time) (streams.Position, error) {
	if text == "end" {
		return streams.End(), nil
	}
	return offsetOrTime(text, now, "end")
}

// Offset reads a position that is an offset.
func Offset(text string) (offset uint64, ok bool) {
	offset, err := strconv.ParseUint(text, 10, 64)
	return offset, err == nil
}

func offsetOrTime(text string, now time.Time, words string) (streams.Position, error) {
	if offset, ok := Offset(text); ok {
		return streams.Offset(offset), nil
	}
	t, err := instant(text, now)
	if errors.Is(err, errNotTime) {
		err = fmt.Errorf("want %s, an offset, or %s", words, timeForms)
	}
	return streams.At(t), err
}

func instant(text string, now time.Time) (time.Time, error) {
	if ago := strings.TrimSuffix(text, " ago"); agePattern.MatchString(ago) {
		age, err := Age(ago)
		return now.Add(-age), err
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if wall, err := time.Parse(layout, text); err == nil {
			return local(wall, now.Location())
		}
	}
	return time.Time{}, errNotTime
}

// local finds the one instant at which clocks in zone show wall, given in UTC.
func local(wall time.Time, zone *time.Location) (time.Time, error) {
	var found time.Time
	matched := false
	for _, near := range []time.Duration{-day, day} {
		_, shift := wall.Add(near).In(zone).Zone()
		t := wall.Add(-time.Duration(shift) * time.Second).In(zone)
		if _, actual := t.Zone(); actual != shift {
			continue
		}
		if matched && !t.Equal(found) {
			return t, fmt.Errorf("local clocks showed that time twice; write %s or %s", found.Format(time.RFC3339), t.Format(time.RFC3339))
		}
		found, matched = t, true
	}
	if !matched {
		return found, errors.New("local clocks skipped that time; give it with a zone, as in 2026-01-02T15:04:05+01:00")
	}
	return found, nil
}
