package bundle

import (
	"context"
	"encoding/binary"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/internal/split"
	"github.com/runnel/runnel/transport"
)

const (
	// batchBytes is where a batch is full. It fits one frame of AMQP 0-9-1.
	batchBytes = 120 << 10
	// A batch with fewer messages than fewMessages may grow to largeBatchBytes, so
	// that large ones are bundled and compressed too.
	fewMessages     = 16
	largeBatchBytes = 448 << 10
)

// batch collects messages in runs, each of which is stored as one message: a bundle
// or, if it has only one, that message itself.
type batch struct {
	data  []byte // for each run, room for the prefix and then its records
	runs  []run
	count int

	// sealed holds the stored messages from the first Send on. A resend is the same
	// bytes, because the broker deduplicates a bundle as a whole.
	sealed []transport.Batch
	spare  []transport.Batch
}

// run has messages of one Filter, as the broker filters by the bundle's.
type run struct {
	start, count     int
	filter, producer string
	sequence         uint64 // of its last message
	closed           bool
}

func (b *batch) Append(m transport.Message) bool {
	size := len(b.data) + len(m.Body)
	if b.count > 0 && size > batchBytes && (size > largeBatchBytes || b.count >= fewMessages) {
		return false
	}
	b.add(&m)
	return true
}

// add changes m.
func (b *batch) add(m *transport.Message) {
	isPart := m.Headers != nil && split.IsPart(m) // readers search for those
	if last := len(b.runs) - 1; last < 0 || isPart || b.runs[last].closed || b.runs[last].filter != m.Filter {
		b.runs = append(b.runs, run{start: len(b.data), filter: m.Filter, producer: m.Producer, closed: isPart})
		b.data = append(b.data, make([]byte, prefixBytes)...)
	}
	r := &b.runs[len(b.runs)-1]
	follows := r.producer != "" && r.count > 0 && m.Sequence == r.sequence+1
	r.sequence, m.Filter, m.Producer = m.Sequence, "", ""
	if follows {
		m.Sequence = 0
	}
	at := len(b.data)
	b.data = amqp10.Append(append(b.data, 0, 0, 0, 0), m)
	binary.BigEndian.PutUint32(b.data[at:], uint32(len(b.data)-at-4))
	r.count++
	b.count++
}

// body returns the prefix and the records of a run.
func (b *batch) body(run int) []byte {
	if run+1 < len(b.runs) {
		return b.data[b.runs[run].start:b.runs[run+1].start]
	}
	return b.data[b.runs[run].start:]
}

func (b *batch) Size() int { return len(b.data) }

func (b *batch) DropThrough(sequence uint64) {
	for _, inner := range b.sealed {
		inner.DropThrough(sequence)
	}
}

func (b *batch) Reset() {
	for _, inner := range b.sealed {
		inner.Reset()
	}
	*b = batch{data: b.data[:0], runs: b.runs[:0], sealed: b.sealed[:0], spare: append(b.spare, b.sealed...)}
}

// sealer turns runs into the messages to store.
type sealer struct {
	link       transport.Publisher
	codec      transport.Compression
	compressor compress.Compressor
	decoder    amqp10.Decoder
	scratch    []byte
	headers    map[string]any
}

func (s *sealer) seal(ctx context.Context, b *batch) error {
	if len(b.sealed) > 0 {
		return nil
	}
	if err := s.fit(ctx, b); err != nil {
		return err
	}
	for i, r := range b.runs {
		m, err := s.message(r, b.body(i))
		if err != nil {
			return err
		}
		added := len(b.sealed) > 0 && b.sealed[len(b.sealed)-1].Append(m)
		if !added {
			s.extend(b).Append(m)
		}
	}
	return nil
}

func (s *sealer) extend(b *batch) (inner transport.Batch) {
	if last := len(b.spare) - 1; last >= 0 {
		inner, b.spare = b.spare[last], b.spare[:last]
	} else {
		inner = s.link.NewBatch()
	}
	b.sealed = append(b.sealed, inner)
	return inner
}

// message is valid until the next call.
func (s *sealer) message(r run, body []byte) (m transport.Message, err error) {
	records := body[prefixBytes:]
	if r.count == 1 {
		s.decoder.Decode(records[4:], &m)
		m.Filter, m.Producer = r.filter, r.producer
		return m, nil
	}
	p := prefix{count: r.count, unpacked: len(records)}
	if s.codec != transport.NoCompression {
		if s.scratch, err = s.compressor.Append(append(s.scratch[:0], body[:prefixBytes]...), s.codec, records); err != nil {
			return m, err
		}
		if len(s.scratch) < len(body) {
			body, p.codec = s.scratch, s.codec
		}
	}
	p.stored = len(body) - prefixBytes
	p.put(body)
	m = transport.Message{Body: body, Headers: s.headers, Filter: r.filter, Producer: r.producer}
	if r.producer != "" {
		m.Sequence = r.sequence
	}
	return m, nil
}
