package integration_test

// This file follows docs/formats.md, and imports nothing of Runnel.

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"

	"github.com/rabbitmq/amqp091-go"
	vendor "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
)

// openBundle returns the messages of a bundle that is plain or has the codec gzip.
func openBundle(d amqp091.Delivery) (messages []vendor.Message, err error) {
	if d.Headers["x-runnel-bundle"] != "v1" {
		return nil, errors.New("not a bundle of version 1")
	}
	codec, count := d.Body[0]>>4&7, binary.BigEndian.Uint16(d.Body[1:])
	var records io.Reader = bytes.NewReader(d.Body[11:])
	if codec == 1 {
		records, err = gzip.NewReader(records)
	}
	messages = make([]vendor.Message, count)
	for i := 0; i < len(messages) && err == nil; i++ {
		var size uint32
		err = binary.Read(records, binary.BigEndian, &size)
		record, readErr := io.ReadAll(io.LimitReader(records, int64(size)))
		err = errors.Join(err, readErr, messages[i].UnmarshalBinary(record))
	}
	return messages, err
}

// sequencesOf fills in what the messages of a named producer's bundle leave out.
func sequencesOf(messages []vendor.Message) (sequences []int64) {
	var sequence int64
	for _, m := range messages {
		sequence++
		if given, has := m.Annotations["x-runnel-sequence"].(uint64); has {
			sequence = int64(given)
		}
		sequences = append(sequences, sequence)
	}
	return sequences
}

// firstDelivery reads the start of a stream.
func firstDelivery(ch *amqp091.Channel, stream string) (<-chan amqp091.Delivery, error) {
	if err := ch.Qos(1, 0, false); err != nil {
		return nil, err
	}
	return ch.Consume(stream, "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"})
}
