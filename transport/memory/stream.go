package memory

import (
	"maps"

	"github.com/runnel/runnel/transport"
)

// stream is one life of a name: declaring it again after a delete makes another.
type stream struct {
	name      string
	arguments map[string]any
	log       chunkLog
	offsets   map[string]uint64 // by reader
	sequences map[string]uint64 // by producer
	groups    map[string]*group
	lockQueue []*publisher // of all names
	// broken is what links return once the stream is gone.
	broken error
	// changed is closed to wake the links that wait. It is nil while none has.
	changed chan struct{}
}

func newStream(name string, arguments map[string]any, limits limits) *stream {
	return &stream{
		name:      name,
		arguments: arguments,
		log:       chunkLog{limits: limits},
		offsets:   map[string]uint64{},
		sequences: map[string]uint64{},
		groups:    map[string]*group{},
	}
}

// store keeps the messages, which nobody may change afterwards, as one chunk.
func (s *stream) store(messages []transport.Message) {
	for i := range messages {
		messages[i].Stream = s.name
	}
	before := s.log.oldest()
	s.log.append(messages)
	if oldest := s.log.oldest(); oldest > before {
		// The broker forgets a tracked offset along with its segment.
		maps.DeleteFunc(s.offsets, func(_ string, offset uint64) bool { return offset < oldest })
	}
}

func (s *stream) discard(cause error) {
	s.broken = cause
	s.log = chunkLog{}
	for _, g := range s.groups {
		g.revoke()
	}
	s.wake()
}

func (s *stream) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
