package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

const (
	chunkHeaderSize = 48
	chunkMagic      = 5
	// SubEntryHeaderSize covers a packed entry's codec, count and two sizes.
	SubEntryHeaderSize = 11
	// SubEntryFlag marks the first byte of a packed entry.
	SubEntryFlag = 0x80
)

// Chunk is the unit that the broker stores and delivers.
type Chunk struct {
	// First is the offset of the first message, and Count how many there are.
	First uint64
	Count uint32
	// Tracking is how many offsets the chunk takes if it holds the broker's own
	// entries instead of messages.
	Tracking uint32
	// StoredAt is in milliseconds since 1970.
	StoredAt int64
	data     []byte
}

// End returns the offset after the chunk.
func (c Chunk) End() uint64 { return c.First + uint64(c.Count) }

// ParseChunk checks the content of a Deliver frame, after its subscription id.
func ParseChunk(content []byte) (Chunk, error) {
	if len(content) < chunkHeaderSize || content[0]>>4 != chunkMagic {
		return Chunk{}, errors.New("a chunk has a damaged header")
	}
	chunk := Chunk{First: binary.BigEndian.Uint64(content[24:]), StoredAt: int64(binary.BigEndian.Uint64(content[8:]))}
	checksum, size := binary.BigEndian.Uint32(content[32:]), binary.BigEndian.Uint32(content[36:])
	data := content[chunkHeaderSize:]
	if uint64(size) > uint64(len(data)) || crc32.ChecksumIEEE(data[:size]) != checksum {
		return Chunk{}, fmt.Errorf("the chunk at offset %d fails its checksum", chunk.First)
	}
	if holdsMessages := content[1] == 0; holdsMessages {
		chunk.Count, chunk.data = binary.BigEndian.Uint32(content[4:]), data[:size]
	} else {
		chunk.Tracking = binary.BigEndian.Uint32(content[4:])
	}
	return chunk, nil
}
