package wire

import (
	"encoding/binary"
	"errors"
	"iter"
	"net"
	"strconv"
)

// ErrMalformed is a frame that does not follow the protocol.
var ErrMalformed = errors.New("malformed frame")

// Fields reads the content of a frame. After the first field that is cut short,
// every read returns zero and Err reports it.
type Fields struct {
	rest  []byte
	short bool
}

// NewFields reads content, which follows a frame's key and version.
func NewFields(content []byte) *Fields { return &Fields{rest: content} }

// Err reports whether every field so far was whole.
func (f *Fields) Err() error {
	if f.short {
		return ErrMalformed
	}
	return nil
}

// take returns n bytes, or eight zeros.
func (f *Fields) take(n int) []byte {
	if n > len(f.rest) {
		f.rest, f.short = nil, true
		return make([]byte, 8)
	}
	taken := f.rest[:n]
	f.rest = f.rest[n:]
	return taken
}

// Uint8 reads a byte.
func (f *Fields) Uint8() uint8 { return f.take(1)[0] }

// Uint16 reads two bytes.
func (f *Fields) Uint16() uint16 { return binary.BigEndian.Uint16(f.take(2)) }

// Uint32 reads four bytes.
func (f *Fields) Uint32() uint32 { return binary.BigEndian.Uint32(f.take(4)) }

// Uint64 reads eight bytes.
func (f *Fields) Uint64() uint64 { return binary.BigEndian.Uint64(f.take(8)) }

// Code reads a response code.
func (f *Fields) Code() Code { return Code(f.Uint16()) }

// Text reads a string. A null one is empty.
func (f *Fields) Text() string {
	text := f.take(max(int(int16(f.Uint16())), 0))
	if f.short {
		return ""
	}
	return string(text)
}

// Each reads an array's length, and yields once for each element. It stops when
// the content runs out, so a false length costs nothing.
func (f *Fields) Each() iter.Seq[int] {
	return func(yield func(int) bool) {
		count := int(int32(f.Uint32()))
		for i := 0; i < count && !f.short && yield(i); i++ {
			continue
		}
	}
}

// Texts reads an array of strings.
func (f *Fields) Texts() []string {
	var list []string
	for range f.Each() {
		list = append(list, f.Text())
	}
	return list
}

// Properties reads an array of keys and values.
func (f *Fields) Properties() map[string]string {
	properties := map[string]string{}
	for range f.Each() {
		key := f.Text()
		properties[key] = f.Text()
	}
	return properties
}

// HighestID reads an array of publishing ids, and returns the highest.
func (f *Fields) HighestID() (highest uint64) {
	count := uint64(f.Uint32())
	if count > uint64(len(f.rest)/8) {
		f.rest, f.short = nil, true
		return 0
	}
	for ids := f.take(int(count) * 8); len(ids) >= 8; ids = ids[8:] {
		highest = max(highest, binary.BigEndian.Uint64(ids))
	}
	return highest
}

// Topology is where a stream lives. Nodes go by their advertised host:port.
type Topology struct {
	Code Code
	// Leader is empty during an election. A drained node is left out of both.
	Leader   string
	Replicas []string
}

// Topology reads the reply to a Metadata request for one stream.
func (f *Fields) Topology() Topology {
	nodes := map[uint16]string{}
	for range f.Each() {
		reference, host := f.Uint16(), f.Text()
		nodes[reference] = net.JoinHostPort(host, strconv.FormatUint(uint64(f.Uint32()), 10))
	}
	var topology Topology
	for range f.Each() {
		f.Text()
		topology = Topology{Code: f.Code(), Leader: nodes[f.Uint16()]}
		for range f.Each() {
			if node, listed := nodes[f.Uint16()]; listed {
				topology.Replicas = append(topology.Replicas, node)
			}
		}
	}
	return topology
}

// Stats are the first offsets of three chunks, tracking chunks included. Each
// is -1 in a stream that has no chunk.
type Stats struct {
	First, Committed, Last int64
}

// Stats reads the reply to a StreamStats request, after its code.
func (f *Fields) Stats() Stats {
	var stats Stats
	for range f.Each() {
		switch name, value := f.Text(), int64(f.Uint64()); name {
		case "first_chunk_id":
			stats.First = value
		case "committed_chunk_id":
			stats.Committed = value
		case "last_chunk_id":
			stats.Last = value
		}
	}
	return stats
}
