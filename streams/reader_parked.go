package streams

import (
	"github.com/runnel/runnel/internal/scan"
)

// parkedCopy is what two copies have in common if a crash made the second.
type parkedCopy struct {
	stream               string
	offset, index, parks int64
	fingerprint          uint64
}

// skipForeignAndRepeated returns a function that picks, from a parked stream, the copies
// that another reader parked, and the second copy of any that this one parked twice.
func skipForeignAndRepeated(reader string) func(*Message) bool {
	firstAt := map[parkedCopy]uint64{}
	return func(m *Message) bool {
		if m.Headers[SourceReaderHeader] != reader {
			return true
		}
		c := parkedCopy{fingerprint: scan.Fingerprint(m)}
		c.stream, _ = m.Headers[SourceStreamHeader].(string)
		c.offset, _ = m.Headers[SourceOffsetHeader].(int64)
		c.index, _ = m.Headers[SourceIndexHeader].(int64)
		c.parks, _ = m.Headers[ReplaysHeader].(int64)
		// The first copy itself can come again, as after a hand-over.
		first, seen := firstAt[c]
		if !seen {
			firstAt[c] = m.Offset
		}
		return seen && first < m.Offset
	}
}
