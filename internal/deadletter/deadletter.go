// Package deadletter names the streams and headers of parked and rejected copies, and
// picks one reader's copies from such a stream.
package deadletter

import (
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/transport"
)

// The suffixes of the two streams.
const (
	Parked   = ".parked"
	Rejected = ".dlq"
)

// Package streams documents these headers.
const (
	StreamHeader  = "runnel-source-stream"
	OffsetHeader  = "runnel-source-offset"
	IndexHeader   = "runnel-source-index"
	ReaderHeader  = "runnel-source-reader"
	ReplaysHeader = "runnel-replays"
)

// Unnamed is the name of the checkpoint for the copies that readers without a name made.
const Unnamed = "-"

// Parker returns the ReaderHeader of the copies that go with a checkpoint's name.
func Parker(name string) string {
	if name == Unnamed {
		return ""
	}
	return name
}

// identity is what two copies have in common if a crash made the second.
type identity struct {
	stream               string
	offset, index, parks int64
	fingerprint          uint64
}

// NotFor returns a function that picks the copies that another reader made, and the second
// copy of any that this one made twice.
func NotFor(reader string) func(*transport.Message) bool {
	firstAt := map[identity]uint64{}
	return func(m *transport.Message) bool {
		if m.Headers[ReaderHeader] != reader {
			return true
		}
		c := identity{fingerprint: scan.Fingerprint(m)}
		c.stream, _ = m.Headers[StreamHeader].(string)
		c.offset, _ = m.Headers[OffsetHeader].(int64)
		c.index, _ = m.Headers[IndexHeader].(int64)
		c.parks, _ = m.Headers[ReplaysHeader].(int64)
		// The first copy itself can come again, as after a hand-over.
		first, seen := firstAt[c]
		if !seen {
			firstAt[c] = m.Offset
		}
		return seen && first < m.Offset
	}
}
