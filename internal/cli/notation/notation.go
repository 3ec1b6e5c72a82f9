// Package notation reads sizes, ages and positions as people type them.
package notation

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	sizePattern = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?) ?([A-Za-z]*)$`)
	sizeUnits   = map[string]int64{
		"": 1, "b": 1,
		"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
)

// Size reads a positive number of bytes, such as 500, 5GB or 1.5GiB. It refuses
// 5G, which tools disagree about.
func Size(text string) (int64, error) {
	match := sizePattern.FindStringSubmatch(text)
	if match == nil || sizeUnits[strings.ToLower(match[2])] == 0 {
		return 0, errors.New("want a size such as 500MB or 5GiB; the units are B, kB, MB, GB, TB, KiB, MiB, GiB and TiB")
	}
	size, _ := new(big.Rat).SetString(match[1]) // the pattern admits only decimals
	size.Mul(size, big.NewRat(sizeUnits[strings.ToLower(match[2])], 1))
	switch {
	case !size.IsInt():
		return 0, errors.New("the size is not a whole number of bytes")
	case !size.Num().IsInt64():
		return 0, errors.New("the size is too large")
	case size.Sign() == 0:
		return 0, errors.New("the size must be above zero")
	}
	return size.Num().Int64(), nil
}

// FormatSize rounds a number of bytes for people.
func FormatSize(bytes int64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%d B", bytes)
	}
	const prefixes = "kMGTPE"
	size, prefix := float64(bytes)/1000, 0
	for ; size >= 999.95; size /= 1000 {
		prefix++
	}
	return fmt.Sprintf("%.1f %cB", size, prefixes[prefix])
}

const day = 24 * time.Hour

var (
	agePattern = regexp.MustCompile(`^\d+ ?[A-Za-z]+( ?\d+ ?[A-Za-z]+)*$`)
	agePart    = regexp.MustCompile(`(\d+) ?([A-Za-z]+)`)
	// The broker's own units tell months from minutes by case.
	ageLetters = map[string]time.Duration{
		"Y": 365 * day, "y": 365 * day, "M": 30 * day, "W": 7 * day, "w": 7 * day, "D": day, "d": day,
		"h": time.Hour, "m": time.Minute, "s": time.Second,
	}
	ageWords = map[string]time.Duration{
		"year": 365 * day, "month": 30 * day, "week": 7 * day, "day": day, "hour": time.Hour, "hr": time.Hour,
		"minute": time.Minute, "min": time.Minute, "second": time.Second, "sec": time.Second,
	}
)

// ageUnit returns 0 for a name that is no unit.
func ageUnit(name string) time.Duration {
	return cmp.Or(ageLetters[name], ageWords[strings.TrimSuffix(strings.ToLower(name), "s")])
}

func isAge(text string) bool {
	return agePattern.MatchString(text) &&
		!slices.ContainsFunc(agePart.FindAllStringSubmatch(text, -1), func(part []string) bool { return ageUnit(part[2]) == 0 })
}

// Age reads a positive time, such as 7D, 1h30m or 2 weeks.
func Age(text string) (time.Duration, error) {
	if !isAge(text) {
		return 0, errors.New("want an age such as 7D or 1h30m; the units are Y, M (months), w, D, h, m (minutes) and s")
	}
	var age time.Duration
	for _, part := range agePart.FindAllStringSubmatch(text, -1) {
		unit := ageUnit(part[2])
		count, err := strconv.ParseInt(part[1], 10, 64)
		if err != nil || count > int64((math.MaxInt64-age)/unit) {
			return 0, errors.New("the age is too long")
		}
		age += time.Duration(count) * unit
	}
	if age == 0 {
		return 0, errors.New("the age must be above zero")
	}
	return age, nil
}
