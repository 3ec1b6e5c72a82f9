// Latest keeps the latest value of each key of a stream in memory. It sets a key, and then
// prints what the table has for it.
//
//	go run ./examples/latest URL STREAM KEY VALUE
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: latest URL STREAM KEY VALUE")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, stream, key, value string) error {
	client, err := streams.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer client.Close()
	t, err := open(ctx, client, stream)
	if err != nil {
		return err
	}
	if err := t.set(ctx, key, value); err != nil {
		return err
	}
	latest, err := t.get(ctx, key)
	fmt.Println(latest)
	return err
}

// table lasts until its client is closed.
type table struct {
	producer *streams.Producer
	reader   *streams.Reader
	values   sync.Map
}

func open(ctx context.Context, client *streams.Client, stream string) (t *table, err error) {
	t = new(table)
	if t.producer, err = client.NewProducer(ctx, stream, streams.ProducerConfig{Deduplicate: true}); err != nil {
		return nil, err
	}
	if t.reader, err = client.NewReader(ctx, stream, streams.ReaderConfig{From: streams.First()}); err != nil {
		return nil, err
	}
	go func() { _ = t.reader.Run(context.WithoutCancel(ctx), t.apply) }() // WaitCaughtUp returns its error
	return t, nil
}

func (t *table) apply(_ context.Context, msg *streams.Message) error {
	t.values.Store(msg.Key, string(msg.Body))
	return nil
}

func (t *table) set(ctx context.Context, key, value string) error {
	return t.producer.Publish(ctx, streams.Message{Key: key, Body: []byte(value)})
}

func (t *table) get(ctx context.Context, key string) (any, error) {
	if err := t.reader.WaitCaughtUp(ctx); err != nil {
		return nil, err
	}
	value, _ := t.values.Load(key)
	return value, nil
}
