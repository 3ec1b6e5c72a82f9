//go:build unix

package bench

import (
	"context"
	"testing"
)

// The ceiling for bundles puts length-prefixed bodies in AMQP messages that each fill
// one frame, and has no client logic.
const (
	handPackedBytes  = 120 << 10
	handPackedWindow = 32
)

var handPacked = client{name: "hand-packed", publisher: newHandPacker, reader: newHandUnpacker}

type handPacker struct {
	amqp091Publisher
	buffer []byte
	bodies int
}

func newHandPacker(b *testing.B, to target) publisher {
	return &handPacker{amqp091Publisher: newConfirmedChannel(b, to, handPackedWindow)}
}

// publish is for one goroutine.
func (p *handPacker) publish(body []byte, count int) error {
	p.bodies += count
	for count > 0 {
		for p.buffer = p.buffer[:0]; count > 0 && len(p.buffer) < handPackedBytes; count-- {
			p.buffer = append(be.AppendUint32(p.buffer, uint32(len(body))), body...)
		}
		if err := p.amqp091Publisher.publish(p.buffer, 1); err != nil {
			return err
		}
	}
	return nil
}

func (p *handPacker) settle() (int, error) {
	_, err := p.amqp091Publisher.settle()
	return p.bodies, err
}

// newHandUnpacker reads the same bundles as Runnel does, but checks and decodes
// nothing. It knows the size of a body, which ends its record.
func newHandUnpacker(b *testing.B, from target) reader {
	const prefixBytes = 11
	whole := newAMQP091Reader(b, target{stream: from.stream, size: handPackedBytes})
	return func(ctx context.Context, handle func([]byte)) error {
		return whole(ctx, func(stored []byte) {
			if len(stored) == from.size { // a lone message
				handle(stored)
				return
			}
			for records := stored[prefixBytes:]; len(records) > 0; {
				end := 4 + int(be.Uint32(records))
				handle(records[end-from.size : end])
				records = records[end:]
			}
		})
	}
}
