// Read prints every message that a stream holds.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: read STREAM")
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

	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	if err != nil {
		return err
	}
	for msg, err := range reader.Messages(ctx) {
		if err != nil {
			return err
		}
		fmt.Printf("%d %s\n", msg.Offset, msg.Body)
	}
	return nil
}
