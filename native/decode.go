package native

import (
	"fmt"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// deliveryBytes ends a delivery early, so that one does not hold many
// decompressed entries at once.
const deliveryBytes = 1 << 20

// chunkDecoder turns the records of chunks into messages.
type chunkDecoder struct {
	stream    string
	skipBelow uint64
	records   wire.Records
	codec     amqp10.Decoder
	bytes     int // decoded for the current delivery
}

// begin starts a delivery.
func (d *chunkDecoder) begin() { d.bytes, d.records.Unpacked, d.codec.HeaderBytes = 0, 0, 0 }

// expanded is the memory that the delivery takes beyond the bytes that arrived.
func (d *chunkDecoder) expanded() int { return d.records.Unpacked + d.codec.HeaderBytes }

func (d *chunkDecoder) full() bool { return max(d.bytes, d.expanded()) >= deliveryBytes }

// decode fills zeroed messages from the current chunk, and returns how many.
func (d *chunkDecoder) decode(messages []transport.Message) (n int, err error) {
	if err := d.records.Skip(d.skipBelow); err != nil {
		return 0, fmt.Errorf("%w: %w", transport.ErrUnreadable, err)
	}
	for ; n < len(messages) && d.records.Left() > 0 && (n == 0 || !d.full()); n++ {
		offset := d.records.Offset
		record, err := d.records.Next()
		if err != nil {
			return n, fmt.Errorf("%w: %w", transport.ErrUnreadable, err)
		}
		m := &messages[n]
		m.Stream, m.Offset = d.stream, offset
		d.codec.Decode(record, m)
		d.bytes += len(record)
	}
	return n, nil
}
