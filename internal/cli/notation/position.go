package notation

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/runnel/runnel/streams"
)

// Start reads where to start: first, last, next, end, now, an offset or a time. Times
// without a zone are in that of now.
func Start(text string, now time.Time) (streams.Position, error) {
	switch text {
	case "first":
		return streams.First(), nil
	case "last":
		return streams.Last(), nil
	case "next", "end", "now":
		return streams.Next(), nil
	}
	return offsetOrTime(text, now, "first, last, next")
}

// Stop reads where to stop: end, now, an offset or a time.
func Stop(text string, now time.Time) (streams.Position, error) {
	if text == "end" || text == "now" {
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
	t, err := Time(text, now)
	if errors.Is(err, errNotTime) {
		err = fmt.Errorf("want %s, an offset, or %s", words, timeForms)
	}
	return streams.At(t), err
}
