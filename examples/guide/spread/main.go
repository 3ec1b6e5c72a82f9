// Spread stores orders in a super stream. Each is written as CUSTOMER:ITEM.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: spread STREAM CUSTOMER:ITEM...")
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

	if err := client.Declare(ctx, stream, streams.StreamConfig{Partitions: 2, MaxAge: 7 * 24 * time.Hour}); err != nil {
		return err
	}
	producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{})
	if err != nil {
		return err
	}
	for _, order := range orders {
		customer, _, _ := strings.Cut(order, ":")
		if err := producer.Publish(ctx, streams.Message{Key: customer, Body: []byte(order)}); err != nil {
			return err
		}
		fmt.Println("stored", order)
	}
	return nil
}
