package sidestream

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/runnel/runnel/transport"
)

const version = 1

// ErrBadRecord is a message in a side stream that this release did not write.
var ErrBadRecord = errors.New("unreadable record")

// ErrErased is a value that retention has removed. The broker can start a segment with an
// entry of its own, and a policy's limit on age or size then takes the one before.
var ErrErased = errors.New("a retention policy has removed the record")

// maxReadBack is more records than a side stream holds, unless a policy lets it grow.
const maxReadBack = 4096

// record is the body of each message in a side stream. It is a stored format.
type record struct {
	Version int `json:"v"`
	// Probe is set on a record that a load appended to find the end. It carries
	// the newest value then known, so that probes cannot push that out, and
	// Origin is the offset where that value was first stored, so that a stale
	// copy cannot win.
	Probe  string `json:"probe,omitempty"`
	Origin uint64 `json:"origin,omitempty"`
	// Empty is set on a probe whose writer knew that no value was ever stored, so that
	// many probes do not look like the rest of a stream whose value was removed.
	Empty bool `json:"empty,omitempty"`
	// After makes a record conditional: it is void if a record that counts lies
	// between that offset and its own. ID lets its writer find out which it is.
	After *uint64 `json:"after,omitempty"`
	ID    string  `json:"id,omitempty"`
	// Owner is the Cell that chose the value.
	Owner string          `json:"owner,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
	Label
}

func parseRecord(m *transport.Message) (r record, err error) {
	if err := json.Unmarshal(m.Body, &r); err != nil || r.Version != version {
		return r, fmt.Errorf("%w at offset %d of %q: it is damaged, or from a newer release", ErrBadRecord, m.Offset, m.Stream)
	}
	return r, nil
}

// readFrom returns where a reading must begin that ends with r, at offset.
func (r record) readFrom(offset uint64) uint64 {
	floor := offset - min(offset, maxReadBack)
	switch {
	case r.Probe != "" && r.Owner == "": // version 1 can take a void record for the value
		return floor
	case r.Probe != "": // a value may have been stored while it was on its way
		return max(r.Origin, floor)
	case r.After == nil || *r.After == offset:
		return offset
	}
	return floor
}

// state follows the value through a run of records.
type state struct {
	value json.RawMessage
	owner string
	// Each is the offset after a record: the one that holds value, the latest void
	// one, and the latest of all.
	valueEnd, voidEnd, end uint64
	// valueAfter is the After of the record that holds value, or nil.
	valueAfter *uint64
	// trimmed is set if earlier records, which may have held a value, were not seen.
	trimmed bool
}

func (s *state) erased() bool { return s.trimmed && s.value == nil }

// apply takes the next record, and reports whether it set the value.
func (s *state) apply(r record, offset uint64) bool {
	s.trimmed = (s.trimmed || s.end == 0 && offset > 0) && !r.Empty
	s.end = offset + 1
	switch {
	case r.Probe != "":
		// Version 1 probes can carry the value of a void record.
		if r.Value == nil || r.Origin < max(s.valueEnd, s.voidEnd) {
			return false
		}
		offset = r.Origin
	case r.After != nil && *r.After > offset, // its writer knew a stream that was deleted since
		r.After != nil && *r.After < s.valueEnd && !s.refutedBy(*r.After):
		s.voidEnd = offset + 1
		return false
	case r.Value == nil:
		return false
	}
	s.value, s.owner, s.valueEnd, s.valueAfter = r.Value, r.Owner, offset+1, r.After
	return true
}

// refutedBy reports whether a later record's After shows that the value's record was
// void. Retention can remove the record that made it so, but writers still name that one.
func (s *state) refutedBy(after uint64) bool { return s.valueAfter != nil && *s.valueAfter < after }
