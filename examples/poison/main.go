// Poison prints a stream's messages, and gets past one that kills its process. With
// "parked" it handles the messages that it gave up on, as it would after a fix.
//
//	go run ./examples/poison URL STREAM [parked]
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
	parked := len(os.Args) == 4 && os.Args[3] == "parked"
	if len(os.Args) != 3 && !parked {
		log.Fatal("usage: poison URL STREAM [parked]")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], parked); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, stream string, parked bool) error {
	client, err := streams.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer client.Close()

	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{
		Name: "thumbnails", From: streams.First(), Until: streams.End(),
		MaxCrashes: 3, OnFailure: streams.Park,
		Parked: parked,
	})
	if err != nil {
		return err
	}
	err = reader.Run(ctx, func(_ context.Context, msg *streams.Message) error {
		if string(msg.Body) == "poison" && !parked {
			os.Exit(3) // as running out of memory would
		}
		_, err := fmt.Printf("%s\n", msg.Body)
		return err
	})
	return errors.Join(err, reader.Close())
}
