package amqp_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/transporttest"
)

func TestConformance(t *testing.T) {
	broker := testbroker.New(t, testbroker.Options{})
	transporttest.Run(t, transporttest.Config{
		Open: func(t *testing.T) transport.Transport {
			backend, err := amqp.Dial(t.Context(), broker.AMQPURL(), transport.Options{QuietPeriod: testbroker.QuietPeriod})
			require.NoError(t, err)
			return backend
		},
		Lacks: []transporttest.Feature{transporttest.Compression, transporttest.OffsetTracking},
	})
}
