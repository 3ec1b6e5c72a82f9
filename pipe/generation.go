package pipe

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/runnel/runnel/streams"
)

// A generation is one pass over a partition of the source, and lasts until its checkpoint
// is set or deleted. Each has producers of its own, whose sequences start again. It is kept
// in the checkpoint's Note as "pipe1 SEED" or "pipe1 SEED FIRST". This is a stored format.
type generation struct {
	seed string
	// first stands for the first input. A checkpoint that has passed no message cannot tell
	// that its stream was created again, so until it has, first is taken anew at each start.
	first string
	// settled is set once first is in the note, where it then stays.
	settled bool
}

const noteVersion = "pipe1"

// generationOf begins a new one if the note has none.
func generationOf(note string) (g generation, found bool) {
	fields := append(strings.Fields(note), "", "", "")
	if fields[0] != noteVersion || fields[1] == "" {
		return generation{seed: rand.Text()}, false
	}
	return generation{fields[1], fields[2], fields[2] != ""}, true
}

func (g *generation) bind(in *streams.Message) {
	if g.first == "" {
		g.first = fmt.Sprintf("%08x", crc32.ChecksumIEEE(in.Body))
	}
}

// note returns the Note for a checkpoint that has or has not passed a message.
func (g *generation) note(passed bool) string {
	// A checkpoint just after a gap that retention has removed looks like one that has not.
	if g.settled = g.settled || passed; !g.settled {
		return noteVersion + " " + g.seed
	}
	if g.first == "" {
		g.first = "-"
	}
	return g.String()
}

func (g generation) String() string { return noteVersion + " " + g.seed + " " + g.first }
