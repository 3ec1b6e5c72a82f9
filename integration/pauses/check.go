package pauses

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/runnel/runnel/dedup"
	"github.com/runnel/runnel/streams"
)

// violations counts what no pause may cause.
type violations struct {
	// Absent messages were confirmed to a writer, and are not in the stream.
	Absent int
	// OutOfSequence messages do not follow the one before, even after dedup.Filter.
	OutOfSequence int
	// StaleOpens got a LastSequence below what had been confirmed before.
	StaleOpens int
	// Skipped messages were handled by no member.
	Skipped int
	// OutOfOrder messages did not follow the last that the member handled in its term.
	OutOfOrder int
	// The records that count, and are below an earlier one.
	CheckpointsBack, SequencesBack int
}

// A tally is the result of holding a history against a stream.
type tally struct {
	violations
	Confirmed, Holders, Duplicates int
	// Repeats were handled in an earlier term too.
	Terms, Repeats int
}

func check(h history, stored, checkpoints, sequences []*streams.Message) (t tally, err error) {
	t.checkWriters(h, stored)
	t.checkMembers(h, stored)
	if t.CheckpointsBack, err = setbacks(checkpoints, "next"); err != nil {
		return t, err
	}
	t.SequencesBack, err = setbacks(sequences, "sequence")
	return t, err
}

func (t *tally) checkWriters(h history, stored []*streams.Message) {
	var (
		filter   dedup.Filter
		previous uint64
		bodies   = map[string]bool{}
		seen     = map[uint64]bool{}
	)
	for _, m := range stored {
		if seen[m.Sequence] {
			t.Duplicates++
		}
		bodies[string(m.Body)], seen[m.Sequence] = true, true
		repeat := filter.Repeat(m)
		if repeat {
			continue
		}
		if m.Sequence != previous+1 {
			t.OutOfSequence++
		}
		previous = m.Sequence
	}
	for writer, events := range h {
		for _, e := range events {
			if e.Kind == opened {
				t.Holders++
				if e.To < h.confirmedBefore(e.Began) {
					t.StaleOpens++
				}
			}
			for sequence := e.From; e.Kind == confirmed && sequence <= e.To; sequence++ {
				t.Confirmed++
				if !bodies[body(writer, sequence)] {
					t.Absent++
				}
			}
		}
	}
}

func (h history) confirmedBefore(at int64) (highest uint64) {
	for _, events := range h {
		for _, e := range events {
			if e.Kind == confirmed && e.At < at {
				highest = max(highest, e.To)
			}
		}
	}
	return highest
}

// checkMembers goes by places in stored, since the broker's own entries take offsets too.
func (t *tally) checkMembers(h history, stored []*streams.Message) {
	times := make([]int, len(stored))
	for _, events := range h {
		previous := -1
		for _, e := range events {
			if e.Kind == elected {
				t.Terms++
				previous = -1
			}
			if e.Kind != handled {
				continue
			}
			i, found := slices.BinarySearchFunc(stored, e.To, func(m *streams.Message, offset uint64) int { return cmp.Compare(m.Offset, offset) })
			if !found || previous >= 0 && i != previous+1 {
				t.OutOfOrder++
			}
			if found {
				times[i]++
			}
			previous = i
		}
	}
	for _, n := range times {
		if n == 0 {
			t.Skipped++
		}
		t.Repeats += max(0, n-1)
	}
}

// setbacks reads a whole side stream by the rules of docs/formats.md, and not with the
// code under test.
func setbacks(records []*streams.Message, field string) (n int, err error) {
	var end, highest uint64
	for _, m := range records {
		var r struct {
			Probe string
			After *uint64
			Value map[string]json.RawMessage
		}
		if err := json.Unmarshal(m.Body, &r); err != nil {
			return 0, err
		}
		if r.Probe != "" || r.Value == nil || r.After != nil && *r.After < end {
			continue
		}
		var value uint64
		if err := json.Unmarshal(r.Value[field], &value); err != nil {
			return 0, err
		}
		if value < highest {
			n++
		}
		end, highest = m.Offset+1, max(highest, value)
	}
	return n, nil
}
