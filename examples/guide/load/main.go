// Load stores a list of orders, and skips those that an earlier run has stored.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: load STREAM ORDER...")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, stream string, orders []string) error {
	client, err := streams.Dial(ctx, os.Getenv("RUNNEL_URL"))
	if err != nil {
		return err
	}
	defer client.Close()

	producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{Name: "loader", Exclusive: true})
	if err != nil {
		return err
	}
	for i, order := range orders {
		if err := producer.Send(ctx, streams.Message{Sequence: uint64(i + 1), Body: []byte(order)}); err != nil {
			return err
		}
	}
	if err := producer.Flush(ctx); err != nil {
		return err
	}
	stats := producer.Stats()
	fmt.Printf("stored %d, skipped %d\n", stats.Confirmed, stats.Skipped)
	return nil
}
