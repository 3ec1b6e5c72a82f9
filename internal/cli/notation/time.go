package notation

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const timeForms = `a time such as 14:02, yesterday, "2026-01-02 15:04", 2026-01-02T15:04:05Z or 15m (ago)`

var errNotTime = errors.New("not a time")

// A time is a day, a clock or both, and then perhaps a zone. The name after an offset, as
// in "+0100 CET", adds nothing.
var (
	timePattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|TODAY|YESTERDAY)?(?:(?:^|[ T])(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?))?` +
		`(?: ?(Z|UTC|GMT)|( ?)([+-]\d\d(?::?\d\d)?)(?: [A-Z]{3,5})?)?$`)
	unixPattern = regexp.MustCompile(`^@\d{1,11}$`)
)

// Time reads a time. One without a zone is in that of now, and one without a day is today's.
func Time(text string, now time.Time) (time.Time, error) {
	if ago := strings.TrimSuffix(strings.TrimPrefix(text, "-"), " ago"); isAge(ago) {
		age, err := Age(ago)
		return now.Add(-age), err
	}
	if unixPattern.MatchString(text) {
		seconds, err := strconv.ParseInt(text[1:], 10, 64)
		return time.Unix(seconds, 0), err
	}
	match := timePattern.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		return time.Time{}, errNotTime
	}
	date, clock, utc, space, shift := match[1], match[2], match[3], match[4], match[5]
	if clock == "" && (date == "" || shift != "" && space == "") { // 2026-01-02-05 could mean an hour
		return time.Time{}, errNotTime
	}
	zone := now.Location()
	if utc != "" {
		zone = time.UTC
	} else if shift != "" {
		digits := (strings.Replace(shift, ":", "", 1) + "00")[:len("+0000")]
		shifted, err := time.Parse("-0700", digits)
		if err != nil {
			return time.Time{}, errNotTime
		}
		_, seconds := shifted.Zone()
		zone = time.FixedZone(shift, seconds)
	}
	wall, err := wallClock(date, clock, now.In(zone))
	if err != nil {
		return wall, errNotTime
	}
	return local(wall, zone)
}

// wallClock returns what clocks show, as a time in UTC.
func wallClock(date, clock string, now time.Time) (time.Time, error) {
	switch year, month, today := now.Date(); date {
	case "", "TODAY":
		date = now.Format(time.DateOnly)
	case "YESTERDAY":
		date = time.Date(year, month, today-1, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
	}
	switch strings.Count(clock, ":") {
	case 0:
		clock = "00:00:00"
	case 1:
		clock += ":00"
	}
	return time.Parse(time.DateTime, date+" "+clock)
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
