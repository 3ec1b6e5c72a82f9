package pipeformat

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// An output's sequence is its input's offset and index, and then its own number from 1.
// The offset's bits that do not fit are its era, which goes into the producer's name.
const (
	numberBits = 12
	indexBits  = 16
	offsetBits = 63 - indexBits - numberBits
)

// Sequence returns that of an input's output with a number.
func Sequence(offset uint64, index, number int) uint64 {
	return (offset%(1<<offsetBits)<<indexBits|uint64(index))<<numberBits | uint64(number)
}

// Input is the reverse of Sequence. Of the offsets that fit, it returns the closest to near.
func Input(sequence, near uint64) (offset uint64, index int) {
	const era = 1 << offsetBits
	offset = sequence >> (indexBits + numberBits)
	if offset < near {
		offset += (near - offset + era/2) / era * era
	}
	return offset, int(sequence >> numberBits % (1 << indexBits))
}

// Era returns what Sequence leaves out of an offset.
func Era(offset uint64) uint64 { return offset >> offsetBits }

// Producer returns the name of a pipe's producer. It is short, as it travels in every message.
func (g Generation) Producer(pipe string, era uint64) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d", g, era))
	return fmt.Sprintf("%s%x", ProducerPrefix(pipe), sum[:6])
}

// ProducerPrefix is how the names of all of a pipe's producers start.
func ProducerPrefix(pipe string) string {
	return strings.ToValidUTF8(pipe[:min(len(pipe), 32)], "") + "."
}
