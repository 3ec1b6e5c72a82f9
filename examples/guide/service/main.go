// Service bills orders as they come, until it is told to stop. Its copies form a group.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: service STREAM")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills at once
	if err := run(ctx, os.Args[1]); err != nil {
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
		Name:         "billing",
		From:         streams.First(),
		SingleActive: true,
		OnActive:     func(partition string, active bool) { fmt.Println(partition, "active:", active) },
	})
	if err != nil {
		return err
	}
	return consume(ctx, reader, bill)
}

func bill(_ context.Context, msg *streams.Message) error {
	_, err := fmt.Printf("billed %s\n", msg.Body)
	return err
}

// consume runs the reader until ctx ends, and then stops it between two messages.
//
// Passing ctx to Run would cancel the running handler, whose message would come
// again after a restart. Close lets that handler finish, and saves the checkpoint.
func consume(ctx context.Context, reader *streams.Reader, handler func(context.Context, *streams.Message) error) error {
	stop := context.AfterFunc(ctx, func() { reader.Close() })
	defer stop()
	err := reader.Run(context.WithoutCancel(ctx), handler)
	if ctx.Err() != nil && errors.Is(err, streams.ErrClosed) {
		err = nil // ctx ended before Run began
	}
	return errors.Join(err, reader.Close()) // waits for the first Close, and returns its error
}
