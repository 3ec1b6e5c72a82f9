package amqp10

import (
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/runnel/runnel/transport"
)

// official returns m in the terms of rabbitmq-stream-go-client.
func official(m transport.Message) *amqp.Message {
	out := &amqp.Message{
		Annotations:           amqp.Annotations{},
		ApplicationProperties: map[string]any{},
		Data:                  [][]byte{m.Body},
		Properties: &amqp.MessageProperties{
			ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, CreationTime: m.Time, GroupID: m.AppID,
		},
	}
	if m.ID != "" {
		out.Properties.MessageID = m.ID
	}
	if m.CorrelationID != "" {
		out.Properties.CorrelationID = m.CorrelationID
	}
	if m.Sequence != 0 {
		out.Annotations["x-runnel-sequence"] = m.Sequence
	}
	for key, value := range map[string]string{
		"x-runnel-key": m.Key, "x-runnel-producer": m.Producer, "x-stream-filter-value": m.Filter, "x-basic-type": m.Type,
	} {
		if value != "" {
			out.Annotations[key] = value
		}
	}
	for key, value := range m.Headers {
		if strings.HasPrefix(key, "x-") {
			out.Annotations[key] = value
		} else {
			out.ApplicationProperties[key] = value
		}
	}
	return out
}

// inUTC copies values, and never returns nil.
func inUTC[K comparable, M ~map[K]any](values M) M {
	out := M{}
	for key, value := range values {
		if moment, ok := value.(time.Time); ok {
			value = moment.UTC()
		}
		out[key] = value
	}
	return out
}

func TestOfficialClientReadsOurMessages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := validMessage(t)
		got := amqp.Message{Properties: &amqp.MessageProperties{}}
		require.NoError(t, got.UnmarshalBinary(Append(nil, &sent)))
		got.Properties.CreationTime = got.Properties.CreationTime.UTC()

		want := official(delivered(sent))
		require.Equal(t, want.Annotations, inUTC(got.Annotations))
		require.Equal(t, want.Properties, got.Properties)
		require.Equal(t, want.ApplicationProperties, inUTC(got.ApplicationProperties))
		require.Len(t, got.Data, 1)
		require.Equal(t, string(sent.Body), string(got.Data[0]))
	})
}

func TestWeReadTheOfficialClientsMessages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := delivered(validMessage(t))
		// That client writes times by way of nanoseconds, which overflow in 2262.
		early := func(moment time.Time) time.Time { return time.Unix(moment.Unix()%(1<<33), 0).UTC() }
		if !sent.Time.IsZero() {
			sent.Time = early(sent.Time)
		}
		for key, value := range sent.Headers {
			if moment, ok := value.(time.Time); ok {
				sent.Headers[key] = early(moment)
			}
		}

		data, err := official(sent).MarshalBinary()
		require.NoError(t, err)
		require.Equal(t, sent, decode(data))
	})
}
