// Projection is an HTTP service that counts votes. The stream is its only
// storage: each instance rebuilds the tally from it at the start, and is ready
// once it has caught up.
//
//	go run ./examples/projection URL
//	curl -d choice=tea localhost:8080/votes
//	curl localhost:8080/votes
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: projection URL")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", "localhost:8080")
	if err == nil {
		err = run(ctx, os.Args[1], "votes", listener)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, stream string, listener net.Listener) error {
	client, err := streams.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer client.Close() // last, as requests in progress still publish

	// No retention limit: the tally needs every vote.
	if err := client.Declare(ctx, stream, streams.StreamConfig{}); err != nil {
		return err
	}
	producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{Deduplicate: true})
	if err != nil {
		return err
	}
	// No Name: a tally in memory starts from nothing, so its reader must too.
	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{From: streams.First()})
	if err != nil {
		return err
	}
	poll := &poll{producer: producer, tally: map[string]int{}}
	server := &http.Server{Handler: poll.routes(), ReadTimeout: 10 * time.Second}

	// A signal, or the failure of any task, stops them all.
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return consume(ctx, reader, poll.count) })
	tasks.Go(func() error {
		err := reader.WaitCaughtUp(ctx)
		poll.ready.Store(err == nil)
		if ctx.Err() != nil {
			return nil // stopped while catching up
		}
		return err
	})
	tasks.Go(func() error { return except(http.ErrServerClosed, server.Serve(listener)) })
	tasks.Go(func() error {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		return server.Shutdown(grace)
	})
	return tasks.Wait()
}

// consume runs the reader until ctx ends, and then stops it between two messages,
// as examples/worker explains.
func consume(ctx context.Context, reader *streams.Reader, handler func(context.Context, *streams.Message) error) error {
	stop := context.AfterFunc(ctx, func() { reader.Close() })
	defer stop()
	err := reader.Run(context.WithoutCancel(ctx), handler)
	if ctx.Err() != nil && errors.Is(err, streams.ErrClosed) {
		err = nil // ctx ended before Run began
	}
	return errors.Join(err, reader.Close())
}

func except(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
