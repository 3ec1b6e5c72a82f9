package official_test

import (
	"context"
	"log"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/native/official"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/transporttest"
)

var broker *testbroker.Broker

func TestMain(m *testing.M) {
	var err error
	if broker, err = testbroker.Start(context.Background(), testbroker.Options{}); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if err := broker.Stop(); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func dial(t *testing.T, url string, options transport.Options) *official.Transport {
	t.Helper()
	backend, err := official.Dial(t.Context(), url, options)
	require.NoError(t, err)
	t.Cleanup(func() { backend.Close() })
	return backend
}

func TestConformance(t *testing.T) {
	transporttest.Run(t, transporttest.Config{
		Open:  func(t *testing.T) transport.Transport { return dial(t, broker.NativeURL(), transport.Options{}) },
		Lacks: []transporttest.Feature{transporttest.SingleActive, transporttest.PartitionNames, transporttest.Placement, transporttest.Spellings},
	})
}
