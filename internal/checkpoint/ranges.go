package checkpoint

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"math"
	"slices"
	"sort"

	"github.com/runnel/runnel/transport"
)

// id is a message's offset and index.
type id struct {
	offset uint64
	index  int
}

func (a id) compare(b id) int {
	return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.index, b.index))
}

// id returns the lowest that a message after the place can have.
func (p Place) id() id { return id{p.Position(), p.Index} }

// Ranges is a set of messages. Its ranges are in order, and do not touch. It is never
// changed in place.
type Ranges []idRange

type idRange struct{ first, end id }

// Has reports whether m is in the set.
func (r Ranges) Has(m *transport.Message) bool {
	wanted := id{m.Offset, m.Index}
	r = r.from(wanted)
	return len(r) > 0 && r[0].first.compare(wanted) <= 0
}

// from leaves out the ranges that end before a message.
func (r Ranges) from(first id) Ranges {
	return r[sort.Search(len(r), func(i int) bool { return r[i].end.compare(first) > 0 }):]
}

func (r Ranges) union(other Ranges) Ranges {
	if len(other) == 0 {
		return r
	}
	all := slices.Concat(r, other)
	slices.SortFunc(all, func(a, b idRange) int { return a.first.compare(b.first) })
	merged := all[:1]
	for _, next := range all[1:] {
		switch last := &merged[len(merged)-1]; {
		case next.first.compare(last.end) > 0:
			merged = append(merged, next)
		case next.end.compare(last.end) > 0:
			last.end = next.end
		}
	}
	return merged
}

// The low two bits of a step say how it leads from one id to the next, and the others
// how far. This is a stored format.
const (
	stepIndex  = 0 // a later index at the same offset
	stepOffset = 1 // a later offset, and the index 0
	stepBoth   = 2 // a later offset, and the index in the next number
)

// encode returns Checkpoint.Ahead: the steps from the start of the stream to the
// checkpoint's own place, and then to the first and the end of each range.
func (r Ranges) encode(place id) string {
	if len(r) == 0 {
		return ""
	}
	var (
		data []byte
		at   id
	)
	stepTo := func(to id) {
		switch far := (to.offset - at.offset) << 2; {
		case to.compare(at) <= 0:
			data, to = append(data, stepIndex), at
		case far == 0:
			data = binary.AppendUvarint(data, uint64(to.index-at.index)<<2|stepIndex)
		case to.index == 0:
			data = binary.AppendUvarint(data, far|stepOffset)
		default:
			data = binary.AppendUvarint(binary.AppendUvarint(data, far|stepBoth), uint64(to.index))
		}
		at = to
	}
	stepTo(place)
	for _, next := range r {
		stepTo(next.first)
		stepTo(next.end)
	}
	return base64.RawURLEncoding.EncodeToString(data)
}

// decodeRanges returns none if the text is damaged, or was written for another place.
// Messages are then handled again, and none is skipped.
func decodeRanges(place id, text string) (r Ranges) {
	data, err := base64.RawURLEncoding.DecodeString(text)
	var at id
	ok := err == nil
	number := func() uint64 {
		value, size := binary.Uvarint(data)
		data, ok = data[max(size, 0):], ok && size > 0
		return value
	}
	next := func() id {
		step, from := number(), at
		switch far := step >> 2; step & 3 {
		case stepIndex:
			at.index += int(min(far, math.MaxInt32))
		case stepOffset:
			at = id{at.offset + far, 0}
		case stepBoth:
			at = id{at.offset + far, int(min(number(), math.MaxInt32))}
		default:
			ok = false
		}
		ok = ok && at.compare(from) >= 0
		return at
	}
	samePlace := next() == place
	for ok && len(data) > 0 {
		r = append(r, idRange{next(), next()})
	}
	if !ok || !samePlace {
		return nil
	}
	return r
}
