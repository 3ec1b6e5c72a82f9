package official

import (
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/transport"
)

// convert fills in m. The vendor's client gives no access to the stored bytes, so
// whatever is not a plain body is encoded again for our decoder, which keeps the
// rules for fields and headers in one place.
func convert(decoder *amqp10.Decoder, received *amqp.Message, m *transport.Message) {
	rest := amqp.Message{
		Header: received.Header, Footer: received.Footer, Annotations: received.Annotations, Properties: received.Properties,
		ApplicationProperties: received.ApplicationProperties,
	}
	plain := len(received.Data) == 1 && received.Value == nil
	if !plain {
		rest.Data, rest.Value = received.Data, received.Value
	}
	if !plain || rest.Header != nil || rest.Footer != nil || rest.Annotations != nil || rest.Properties != nil || rest.ApplicationProperties != nil {
		if encoded, err := rest.MarshalBinary(); err == nil {
			decoder.Decode(encoded, m)
			restoreTimes(received, m)
		} else {
			m.Partial = true
		}
	}
	if plain && len(received.Data[0]) > 0 {
		m.Body = received.Data[0]
	}
	// The vendor's decoder stops at what it does not know, and only logs that.
	if received.Data == nil && received.Value == nil {
		m.Partial = true
	}
}

// restoreTimes undoes the vendor's encoder, whose times overflow in 2262.
func restoreTimes(received *amqp.Message, m *transport.Message) {
	if !m.Time.IsZero() {
		m.Time = received.Properties.CreationTime.Truncate(time.Second)
	}
	for key, value := range received.ApplicationProperties {
		if moment, ok := value.(time.Time); ok && m.Headers[key] != nil {
			m.Headers[key] = moment.Truncate(time.Second)
		}
	}
}
