// Publish stores one order for each of its arguments.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: publish STREAM ORDER...")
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

	if err := client.Declare(ctx, stream, streams.StreamConfig{MaxAge: 7 * 24 * time.Hour}); err != nil {
		return err
	}
	producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{})
	if err != nil {
		return err
	}
	for _, order := range orders {
		if err := producer.Publish(ctx, streams.Message{Body: []byte(order)}); err != nil {
			return err
		}
		fmt.Println("stored", order)
	}
	return nil
}
