package checkpoint

import (
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// AheadOf returns the messages that were handled ahead of a checkpoint.
func AheadOf(c offsets.Checkpoint) Ranges { return decodeRanges(PlaceOf(c).id(), c.Ahead) }

// AheadAt is the reverse of AheadOf, for a set that lies after the checkpoint's place.
func (r Ranges) AheadAt(c offsets.Checkpoint) string { return r.encode(PlaceOf(c).id()) }

// Reaches reports whether the set has m, or a later message.
func (r Ranges) Reaches(m *transport.Message) bool { return len(r.from(id{m.Offset, m.Index})) > 0 }

// With returns the set with all from the message first to the message last.
func (r Ranges) With(first, last *transport.Message) Ranges {
	return r.union(Ranges{{id{first.Offset, first.Index}, id{last.Offset, last.Index + 1}}})
}
