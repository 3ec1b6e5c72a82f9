package amqp10

import "encoding/binary"

const (
	cacheSetBits = 6
	// With several ways to a set, a few colliding strings do not evict each
	// other, and a run of unique ones evicts only its own kind.
	cacheWays     = 4
	maxCachedText = 255
)

// textCache turns bytes into strings, and reuses the 256 or so seen last. It
// holds at most about 80 KiB, and nothing until it is first used.
type textCache struct {
	sets  *[1 << cacheSetBits][cacheWays]cachedText
	clock uint64
	off   bool // for a decoder that is used once
}

type cachedText struct {
	text     string
	boxed    any // text as a header value, once it has been needed as one
	lastUsed uint64
}

// text returns a copy of b.
func (c *textCache) text(b []byte) string {
	if c.off || len(b) == 0 || len(b) > maxCachedText {
		return string(b)
	}
	return c.entry(b).text
}

// boxed returns a copy of b as a string in an interface, which would otherwise
// cost an allocation of its own.
func (c *textCache) boxed(b []byte) any {
	if c.off || len(b) == 0 || len(b) > maxCachedText {
		return string(b)
	}
	entry := c.entry(b)
	if entry.boxed == nil {
		entry.boxed = entry.text
	}
	return entry.boxed
}

func (c *textCache) entry(b []byte) *cachedText {
	if c.sets == nil {
		c.sets = new([1 << cacheSetBits][cacheWays]cachedText)
	}
	c.clock++
	set := &c.sets[hash(b)>>(64-cacheSetBits)]
	oldest := &set[0]
	for i := range set {
		entry := &set[i]
		if entry.text == string(b) {
			entry.lastUsed = c.clock
			return entry
		}
		if entry.lastUsed < oldest.lastUsed {
			oldest = entry
		}
	}
	*oldest = cachedText{text: string(b), lastUsed: c.clock}
	return oldest
}

// hash mixes b, which is not empty, into the high bits of the result. It needs
// no seed, because a collision costs only an allocation.
func hash(b []byte) uint64 {
	const golden = 0x9e3779b97f4a7c15
	sum, last := uint64(len(b)), uint64(0)
	switch size := len(b); {
	case size >= 8:
		for at := 0; at+8 < size; at += 8 {
			sum = (sum ^ binary.LittleEndian.Uint64(b[at:])) * golden
			sum ^= sum >> 32
		}
		last = binary.LittleEndian.Uint64(b[size-8:])
	case size >= 4:
		last = uint64(binary.LittleEndian.Uint32(b))<<32 | uint64(binary.LittleEndian.Uint32(b[size-4:]))
	default:
		last = uint64(b[0])<<24 | uint64(b[size/2])<<16 | uint64(b[size-1])<<8
	}
	return (sum ^ last) * golden
}
