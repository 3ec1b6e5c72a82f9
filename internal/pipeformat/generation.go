// Package pipeformat has what a pipe stores: the note in its checkpoints, and the producer
// and sequence of its outputs. None of it may change.
package pipeformat

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"strings"
)

// A Generation is one pass over a partition of the source, and lasts until its checkpoint
// is set or deleted. Each has producers of its own, whose sequences start again. It is kept
// in the checkpoint's Note as "pipe1 SEED" or "pipe1 SEED FIRST".
type Generation struct {
	Seed string
	// First stands for the first input. A checkpoint that has passed no message cannot tell
	// that its stream was created again, so until it has, First is taken anew at each start.
	First string
	// settled is set once First is in the note, where it then stays.
	settled bool
}

const (
	noteVersion = "pipe1"
	// NoInput is the First of a checkpoint that passed a message before the step had any.
	NoInput = "-"
)

// GenerationOf begins a new one if the note has none.
func GenerationOf(note string) (g Generation, found bool) {
	fields := append(strings.Fields(note), "", "", "")
	if fields[0] != noteVersion || fields[1] == "" {
		return Generation{Seed: rand.Text()}, false
	}
	return Generation{fields[1], fields[2], fields[2] != ""}, true
}

// Bind takes the body of an input for the first, unless there has been one.
func (g *Generation) Bind(body []byte) {
	if g.First == "" {
		g.First = fmt.Sprintf("%08x", crc32.ChecksumIEEE(body))
	}
}

// Note returns the Note for a checkpoint that has or has not passed a message.
func (g *Generation) Note(passed bool) string {
	// A checkpoint just after a gap that retention has removed looks like one that has not.
	if g.settled = g.settled || passed; !g.settled {
		return noteVersion + " " + g.Seed
	}
	if g.First == "" {
		g.First = NoInput
	}
	return g.String()
}

func (g Generation) String() string { return noteVersion + " " + g.Seed + " " + g.First }
