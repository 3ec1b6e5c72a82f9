// Bill bills the orders that have come since its last run.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: bill STREAM")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, stream string) error {
	client, err := streams.Dial(ctx, os.Getenv("RUNNEL_URL"))
	if err != nil {
		return err
	}
	defer client.Close()

	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{
		Name:  "billing",
		From:  streams.First(), // only until there is a checkpoint
		Until: streams.End(),
	})
	if err != nil {
		return err
	}
	err = reader.Run(ctx, bill)
	return errors.Join(err, reader.Close()) // Close saves the checkpoint
}

func bill(_ context.Context, msg *streams.Message) error {
	_, err := fmt.Printf("billed %s\n", msg.Body)
	return err
}
