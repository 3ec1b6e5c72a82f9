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

// record is the body of each message in a side stream. It is a stored format.
type record struct {
	Version int `json:"v"`
	// Probe is set on a record that a load appended to find the end. It carries
	// the newest value then known, so that probes cannot push that out, and
	// Origin is the offset where that value was first stored, so that a stale
	// copy cannot win.
	Probe  string `json:"probe,omitempty"`
	Origin uint64 `json:"origin,omitempty"`
	// After makes a record conditional: it is void if a record that counts lies
	// between that offset and its own. ID lets its writer find out which it is.
	After *uint64 `json:"after,omitempty"`
	ID    string  `json:"id,omitempty"`
	// Owner is the Cell that chose the value.
	Owner string          `json:"owner,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
}

func parseRecord(m *transport.Message) (r record, err error) {
	if err := json.Unmarshal(m.Body, &r); err != nil || r.Version != version {
		return r, fmt.Errorf("%w at offset %d of %q: it is damaged, or from a newer release", ErrBadRecord, m.Offset, m.Stream)
	}
	return r, nil
}

// readFrom returns where a reading must begin that ends with r, at offset.
func (r record) readFrom(offset uint64) uint64 {
	switch {
	case r.Probe != "" && r.Owner == "": // version 1 can take a void record for the value
		return 0
	case r.Probe != "": // a value may have been stored while it was on its way
		return r.Origin
	case r.After == nil || *r.After == offset:
		return offset
	}
	return 0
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
}

// apply takes the next record, and reports whether it set the value.
func (s *state) apply(r record, offset uint64) bool {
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
