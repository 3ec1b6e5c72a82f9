// Package billing shows how to unit-test code that uses Runnel. It takes a
// client, and its tests hand it one that needs no server.
package billing

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/runnel/runnel/streams"
)

// Order is a message in the stream "orders".
type Order struct {
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

// NewOrderProducer opens a producer with the settings used in production.
func NewOrderProducer(ctx context.Context, client *streams.Client) (*streams.Producer, error) {
	return client.NewProducer(ctx, "orders", streams.ProducerConfig{Deduplicate: true, Compression: streams.Zstd})
}

// ChargeNewOrders charges the orders that have come since its last run. It
// stops at a charge that fails, and starts there next time. If ctx ends, it
// finishes the charge in progress and leaves the rest for next time.
func ChargeNewOrders(ctx context.Context, client *streams.Client, charge func(context.Context, Order) error) error {
	reader, err := client.NewReader(ctx, "orders", streams.ReaderConfig{Name: "billing", From: streams.First(), Until: streams.End()})
	if err != nil {
		return err
	}
	// The shutdown pattern of examples/worker.
	stop := context.AfterFunc(ctx, func() { reader.Close() })
	defer stop()
	err = reader.Run(context.WithoutCancel(ctx), func(ctx context.Context, msg *streams.Message) error {
		var order Order
		if err := json.Unmarshal(msg.Body, &order); err != nil {
			return streams.Reject(err) // to orders.dlq
		}
		return charge(ctx, order)
	})
	if ctx.Err() != nil && errors.Is(err, streams.ErrClosed) {
		err = nil // ctx ended before Run began
	}
	return errors.Join(err, reader.Close()) // Close saves the checkpoint
}
