package billing

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport/memory"
)

const (
	shop = `{"customer":"shop","cents":500}`
	cafe = `{"customer":"cafe","cents":250}`
)

// connect returns a client, as a process that has just started would have.
func connect(t *testing.T, broker *memory.Broker) *streams.Client {
	client := streams.New(broker.Connect())
	t.Cleanup(func() { client.Close() })
	return client
}

// withOrders returns a broker in memory, private to the test.
func withOrders(t *testing.T, orders ...string) *memory.Broker {
	broker := memory.NewBroker()
	client := connect(t, broker)
	require.NoError(t, client.Declare(t.Context(), "orders", streams.StreamConfig{MaxAge: time.Hour}))
	producer, err := NewOrderProducer(t.Context(), client)
	require.NoError(t, err)
	for _, order := range orders {
		require.NoError(t, producer.Publish(t.Context(), streams.Message{Body: []byte(order)}))
	}
	require.NoError(t, client.Close()) // the stream stays
	return broker
}

// bank records its charges.
type bank struct{ charged []Order }

func (b *bank) charge(_ context.Context, order Order) error {
	b.charged = append(b.charged, order)
	return nil
}

func TestRestartResumesAtTheChargeThatFailed(t *testing.T) {
	broker := withOrders(t, shop, cafe)
	client := connect(t, broker)
	bankDown := errors.New("the bank is down")
	err := ChargeNewOrders(t.Context(), client, func(_ context.Context, order Order) error {
		if order.Customer == "cafe" {
			return bankDown
		}
		return nil
	})
	require.ErrorIs(t, err, bankDown)
	require.NoError(t, client.Close())

	var bank bank
	require.NoError(t, ChargeNewOrders(t.Context(), connect(t, broker), bank.charge))
	require.Equal(t, []Order{{"cafe", 250}}, bank.charged)
}

// Under synctest, the waits before reconnecting take no real time.
func TestCutLinksRepeatNoCharge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := withOrders(t, shop, cafe)
		var bank bank
		require.NoError(t, ChargeNewOrders(t.Context(), connect(t, broker), func(ctx context.Context, order Order) error {
			broker.Cut()
			return bank.charge(ctx, order)
		}))
		require.NoError(t, ChargeNewOrders(t.Context(), connect(t, broker), bank.charge))
		require.Equal(t, []Order{{"shop", 500}, {"cafe", 250}}, bank.charged)
	})
}

func TestShutdownFinishesTheChargeInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := withOrders(t, shop, cafe)
		var bank bank
		ctx, shutDown := context.WithCancel(t.Context())
		defer shutDown()
		require.NoError(t, ChargeNewOrders(ctx, connect(t, broker), func(ctx context.Context, order Order) error {
			shutDown()
			time.Sleep(time.Second) // the bank is slow to answer
			return errors.Join(bank.charge(ctx, order), ctx.Err())
		}))
		require.Equal(t, []Order{{"shop", 500}}, bank.charged)

		require.NoError(t, ChargeNewOrders(t.Context(), connect(t, broker), bank.charge))
		require.Equal(t, []Order{{"shop", 500}, {"cafe", 250}}, bank.charged)
	})
}

func TestRejectsMalformedOrders(t *testing.T) {
	client := connect(t, withOrders(t, `not JSON`))
	var bank bank
	require.NoError(t, ChargeNewOrders(t.Context(), client, bank.charge))
	require.Empty(t, bank.charged)

	dead, err := client.NewReader(t.Context(), "orders.dlq", streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	require.NoError(t, err)
	var rejected []string
	for msg, err := range dead.Messages(t.Context()) {
		require.NoError(t, err)
		rejected = append(rejected, string(msg.Body))
	}
	require.Equal(t, []string{`not JSON`}, rejected)
}
