package native_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/native"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/transporttest"
)

func TestConformance(t *testing.T) {
	broker := testbroker.New(t, testbroker.Options{})
	transporttest.Run(t, transporttest.Config{
		TellsStoredAt: true,
		Open: func(t *testing.T) transport.Transport {
			backend, err := native.Dial(t.Context(), broker.NativeURL(), transport.Options{})
			require.NoError(t, err)
			return backend
		},
	})
}
