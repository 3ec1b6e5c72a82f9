package doctor

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

const sizesRemedy = "a producer stops at the first message over the limit, so keep messages smaller, use Split for large bodies, " +
	"or raise the setting in rabbitmq.conf"

// sizeWarnings publishes the largest messages that Runnel allows to a temporary stream,
// and returns the broker's refusals.
func sizeWarnings(ctx context.Context, client *streams.Client, stream string) (refusals []string) {
	headers := map[string]any{}
	for i := range 10 {
		headers[strconv.Itoa(i)] = strings.Repeat("h", transport.MaxHeaderBytes/10-32)
	}
	for _, trial := range []struct {
		config   streams.ProducerConfig
		messages []streams.Message
	}{
		{messages: []streams.Message{{Body: make([]byte, streams.MaxBodyBytes)}}},
		{messages: []streams.Message{{Headers: headers}}},
		{streams.ProducerConfig{Pack: true}, slices.Repeat([]streams.Message{{Body: make([]byte, 1000)}}, 128)},
	} {
		producer, err := client.NewProducer(ctx, stream, trial.config)
		if err != nil {
			break
		}
		var failure *streams.ProducerError
		if errors.As(producer.Publish(ctx, trial.messages...), &failure) && errors.Is(failure, streams.ErrBrokerLimit) {
			refusals = append(refusals, failure.Err.Error())
		}
		_ = producer.Close() // it repeats the failure
	}
	return refusals
}
