package streamname

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/transport/memory"
)

func TestASuffixChangesOnlyANameWithoutRoomForIt(t *testing.T) {
	broker := memory.New()
	defer broker.Close()
	for name, want := range map[string]string{
		strings.Repeat("n", 226): strings.Repeat("n", 226) + ".parked",
		strings.Repeat("ж", 124): strings.Repeat("ж", 124) + ".parked",
		strings.Repeat("n", 227): strings.Repeat("n", 209) + ".a0923e2a12db26e3.parked",
		strings.Repeat("ж", 125): strings.Repeat("ж", 115) + ".64b1c47b92c2f675.parked",
	} {
		assert.Equal(t, want, WithSuffix(broker, name, ".parked"))
	}
}
