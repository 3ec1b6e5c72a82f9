// Run this with rabbitmq-stream://localhost, amqp://localhost, or mem:// for no broker.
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
	ctx := context.Background()
	client, err := streams.Dial(ctx, os.Args[1])
	check(err)
	defer client.Close()
	check(client.Declare(ctx, "events", streams.StreamConfig{MaxAge: 7 * 24 * time.Hour}))

	producer, err := client.NewProducer(ctx, "events", streams.ProducerConfig{})
	check(err)
	check(producer.Publish(ctx, streams.Message{Body: []byte("hello")}))

	reader, err := client.NewReader(ctx, "events", streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	check(err)
	for msg, err := range reader.Messages(ctx) {
		check(err)
		fmt.Printf("%d %s\n", msg.Offset, msg.Body)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
