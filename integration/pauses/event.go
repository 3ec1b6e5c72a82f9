package pauses

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

// An event is one thing that Runnel told a child process.
type event struct {
	Kind kind
	// Began, for the result of a call, and At are on a clock that all processes share.
	Began, At int64
	From, To  uint64
	Outcome   outcome
}

type kind string

const (
	started   kind = "started"   // SIGTERM now ends it cleanly
	opened    kind = "opened"    // To is LastSequence
	confirmed kind = "confirmed" // the sequences From to To
	elected   kind = "elected"
	deposed   kind = "deposed"
	handled   kind = "handled" // To is the offset
	ended     kind = "ended"

	// The calls of a checkpoint store. To is the checkpoint's Next, as read or written.
	load  kind = "load"
	claim kind = "claim"
	save  kind = "save"
	swap  kind = "swap"
)

// noCheckpoint stands for the Next of a checkpoint that does not exist.
const noCheckpoint = ^uint64(0)

type outcome string

const (
	succeeded  outcome = ""
	fenced     outcome = "fenced"
	nameTaken  outcome = "name taken"
	mixedGroup outcome = "mixed group"
	// A call that failed may still take effect, at any later time.
	failed outcome = "failed"
)

func outcomeOf(err error) outcome {
	switch {
	case err == nil, errors.Is(err, offsets.ErrNoCheckpoint):
		return succeeded
	case errors.Is(err, streams.ErrNameTaken):
		return nameTaken
	case errors.Is(err, streams.ErrMixedGroup):
		return mixedGroup
	case errors.Is(err, offsets.ErrFenced):
		return fenced
	}
	return failed
}

// A history holds the events of each process, by its name.
type history map[string][]event

func now() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // fails only for an unknown clock
	return t.Nano()
}
