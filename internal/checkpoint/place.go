package checkpoint

import (
	"cmp"
	"math"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/offsets"
)

// Place lies between two messages that a reader delivers.
type Place struct {
	// Mark is after the stored message that was passed last, at least in part.
	scan.Mark
	// Index, unless it is 0, says that this is a bundle whose messages from that
	// index on are still to come.
	Index int
}

// PlaceOf returns the place after the last message that a checkpoint has passed.
func PlaceOf(c offsets.Checkpoint) Place {
	place := Place{scan.Mark{Next: max(c.Next, c.Passed), Fingerprint: c.Fingerprint}, c.Index}
	if copied := c.Fingerprint >> scan.ShortBits; copied <= math.MaxUint16 { // a whole one has its top bit set
		place.Fingerprint %= 1 << scan.ShortBits
		place.Index = cmp.Or(c.Index, int(copied))
	}
	if place.Index > 0 {
		place.Next++
	}
	return place
}

// Checkpoint is the reverse of PlaceOf. Inside a bundle its Fingerprint is a copy of
// the index and then the bundle's short fingerprint, so that a store which does not
// know Checkpoint.Index loses nothing. This is a stored format.
func (p Place) Checkpoint() offsets.Checkpoint {
	c := offsets.Checkpoint{Next: p.Position(), Fingerprint: p.Fingerprint, Index: p.Index}
	if p.Index > 0 {
		c.Fingerprint = uint64(min(p.Index, math.MaxUint16))<<scan.ShortBits | p.Fingerprint%(1<<scan.ShortBits)
	}
	return c
}

// Position returns the offset below which everything lies before the place.
func (p Place) Position() uint64 {
	if p.Index > 0 {
		return p.Next - 1
	}
	return p.Next
}

func (p Place) before(other Place) bool {
	return p.Next < other.Next || p.Next == other.Next && p.Index > 0 && (other.Index == 0 || p.Index < other.Index)
}

func later(a, b Place) Place {
	if a.before(b) {
		return b
	}
	return a
}

// Bundle is a stored message that holds Count messages.
type Bundle struct {
	scan.Mark
	Count int
}

// After returns the place after the message at an index.
func (b Bundle) After(index int) Place {
	if index+1 == b.Count {
		return Place{Mark: b.Mark}
	}
	return Place{b.Mark, index + 1}
}
