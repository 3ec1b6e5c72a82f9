package main

import (
	"context"
	"encoding/binary"
	"hash/crc32"

	"github.com/runnel/runnel/streams"
)

const bodyBytes = 100

func publish(ctx context.Context, client *streams.Client, stream string, bundle bool, count int, published *digest) error {
	producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{Bundle: bundle})
	if err != nil {
		return err
	}
	defer producer.Close()
	body := make([]byte, bodyBytes) // Send copies it
	for range count {
		binary.BigEndian.PutUint64(body, uint64(published.messages))
		if err := producer.Send(ctx, streams.Message{Body: body}); err != nil {
			return err
		}
		published.add(body)
	}
	return producer.Flush(ctx)
}

func replay(ctx context.Context, client *streams.Client, stream string) (*digest, error) {
	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{From: streams.First(), Until: streams.End(), ReuseBuffers: true})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	replayed := new(digest)
	for msg, err := range reader.Messages(ctx) {
		if err != nil {
			return nil, err
		}
		replayed.add(msg.Body)
	}
	return replayed, nil
}

// digest sums up bodies and their order, cheaply enough not to hide the rates.
type digest struct {
	messages int
	checksum uint64
}

func (d *digest) add(body []byte) {
	const prime = 1099511628211
	d.messages++
	d.checksum = (d.checksum + 1 + uint64(crc32.ChecksumIEEE(body))) * prime
}
