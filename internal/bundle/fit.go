package bundle

import (
	"context"
	"encoding/binary"

	"github.com/runnel/runnel/transport"
)

// envelopeBytes is ample for a bundle's fields beside its body.
const envelopeBytes = 1024

// fit makes the bundles small enough for the broker, which may be set to take less
// than a batch holds.
func (s *sealer) fit(ctx context.Context, b *batch) error {
	largest := 0
	for i, r := range b.runs {
		if r.count > 1 {
			largest = max(largest, len(b.body(i))+envelopeBytes)
		}
	}
	sizer, ok := s.link.(transport.Sizer)
	if !ok || largest == 0 {
		return nil
	}
	limit, err := sizer.Fit(ctx, largest)
	if err == nil && limit < largest {
		s.regroup(b, limit-envelopeBytes)
	}
	return err
}

// regroup divides the runs, so that none with several messages is over limit. It
// encodes the messages again, as the first of each run must have its Sequence.
func (s *sealer) regroup(b *batch, limit int) {
	var divided batch
	for i, r := range b.runs {
		var sequence uint64
		for records := b.body(i)[prefixBytes:]; len(records) > 0; {
			end := 4 + int(binary.BigEndian.Uint32(records))
			var m transport.Message
			s.decoder.Decode(records[4:end], &m)
			if r.producer != "" && m.Sequence == 0 && sequence > 0 {
				m.Sequence = sequence + 1
			}
			m.Filter, m.Producer, sequence = r.filter, r.producer, m.Sequence
			if last := len(divided.runs) - 1; last >= 0 && len(divided.body(last))+end > limit {
				divided.runs[last].closed = true
			}
			divided.add(&m)
			records = records[end:]
		}
	}
	b.data, b.runs = divided.data, divided.runs
}
