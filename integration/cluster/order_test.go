package cluster_test

import (
	"fmt"
	"maps"
	"strconv"
	"sync"

	"github.com/runnel/runnel/streams"
)

// keys is enough to reach every partition of a workload.
const keys = 48

// numbered returns a workload's nth message, counting from 1.
func numbered(n uint64) streams.Message {
	return streams.Message{Sequence: n, Key: fmt.Sprint("key-", n%keys), Body: strconv.AppendUint(nil, n, 10)}
}

// An orderCheck checks numbered messages as they are seen. The first sighting of each
// must come straight after that of its key's previous one, which rules out both
// gaps and disorder.
type orderCheck struct {
	mu       sync.Mutex
	offsets  map[place]bool
	numbers  map[uint64]bool
	furthest map[string]uint64 // by partition
	tally    tally
}

type place struct {
	partition string
	offset    uint64
}

type tally struct {
	distinct uint64
	// duplicates were stored twice, and repeats were delivered twice.
	duplicates, repeats int
}

func newOrderCheck() *orderCheck {
	return &orderCheck{offsets: map[place]bool{}, numbers: map[uint64]bool{}, furthest: map[string]uint64{}}
}

func (l *orderCheck) see(m *streams.Message) error {
	n, err := strconv.ParseUint(string(m.Body), 10, 64)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	at := place{m.Stream, m.Offset}
	switch {
	case m.Key != numbered(n).Key:
		return fmt.Errorf("message %d has the key %q", n, m.Key)
	case l.offsets[at]:
		l.tally.repeats++
	case l.numbers[n]:
		l.tally.duplicates++
	case n > keys && !l.numbers[n-keys]:
		return fmt.Errorf("message %d of %s came without %d before it", n, m.Key, n-keys)
	default:
		l.tally.distinct++
	}
	l.offsets[at], l.numbers[n] = true, true
	l.furthest[m.Stream] = max(l.furthest[m.Stream], n)
	return nil
}

func (l *orderCheck) counts() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tally
}

func (l *orderCheck) progress() map[string]uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.furthest)
}
