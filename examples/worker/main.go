// Worker handles each message of a stream, and carries on where it stopped when
// it is started again. Stopping it with Ctrl-C or SIGTERM repeats no work.
//
//	go run ./examples/worker URL STREAM
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: worker URL STREAM")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills at once
	if err := run(ctx, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, stream string) error {
	client, err := streams.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer client.Close()
	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{Name: "worker", From: streams.First()})
	if err != nil {
		return err
	}
	return consume(ctx, reader, handle)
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

// handle stands for a call to another service: it takes effect at once, and its
// answer takes a while.
func handle(ctx context.Context, msg *streams.Message) error {
	if _, err := fmt.Printf("%s\n", msg.Body); err != nil {
		return err
	}
	select {
	case <-time.After(100 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
