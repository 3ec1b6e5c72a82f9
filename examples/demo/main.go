// Demo starts a throwaway RabbitMQ, publishes to one stream over both protocols
// and replays it over both, first without bundles and then with them. It fails
// unless each replay is what was published.
//
//	make demo
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

func main() {
	if err := withBroker(); err != nil {
		log.Fatal(err)
	}
}

func withBroker() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("Starting RabbitMQ. The first run may have to download it.")
	broker, err := testbroker.Start(ctx, testbroker.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, broker.Stop()) }()
	fmt.Printf("RabbitMQ %s is ready.\n\n", broker.Version())
	urls := []string{broker.NativeURL(), broker.AMQPURL()}
	if err := run(ctx, os.Stdout, "demo-"+rand.Text()[:8], false, 100_000, urls...); err != nil {
		return err
	}
	fmt.Println()
	return run(ctx, os.Stdout, "demo-"+rand.Text()[:8], true, 1_000_000, urls...)
}

var retention = streams.StreamConfig{MaxAge: time.Hour}

var errDiffers = errors.New("the replay differs from what was published")

// run is the same code for every URL.
func run(ctx context.Context, out io.Writer, stream string, bundle bool, count int, urls ...string) (err error) {
	clients := make([]*streams.Client, len(urls))
	for i, url := range urls {
		if clients[i], err = streams.Dial(ctx, url); err != nil {
			return err
		}
		defer clients[i].Close()
	}
	if err := clients[0].Declare(ctx, stream, retention); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, clients[0].Delete(context.WithoutCancel(ctx), stream)) }()

	how := "without bundles"
	if bundle {
		how = "with bundles"
	}
	fmt.Fprintf(out, "Publishing %d-byte messages to %s %s, until all are confirmed:\n", bodyBytes, stream, how)
	published := new(digest)
	for _, client := range clients {
		start := time.Now()
		if err := publish(ctx, client, stream, bundle, count, published); err != nil {
			return err
		}
		fmt.Fprintln(out, rate(client, count, start))
	}

	fmt.Fprintln(out, "\nReplaying the whole stream:")
	for _, client := range clients {
		start := time.Now()
		replayed, err := replay(ctx, client, stream)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s   checksum %016x\n", rate(client, replayed.messages, start), replayed.checksum)
		if *replayed != *published {
			return fmt.Errorf("over %s, %w", client.Transport().Name(), errDiffers)
		}
	}
	fmt.Fprintf(out, "\nBoth replays equal the %d messages published, in order.\n", published.messages)
	return nil
}

func rate(client *streams.Client, messages int, start time.Time) string {
	return fmt.Sprintf("  %-7s %8d messages %10.0f msg/s", client.Transport().Name(), messages, float64(messages)/time.Since(start).Seconds())
}
