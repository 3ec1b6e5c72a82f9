package memory_test

import (
	"testing"

	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
	"github.com/runnel/runnel/transport/transporttest"
)

func TestConformance(t *testing.T) {
	broker := memory.NewBroker()
	transporttest.Run(t, transporttest.Config{
		TellsStoredAt: true,
		Open:          func(*testing.T) transport.Transport { return broker.Connect() },
	})
}
