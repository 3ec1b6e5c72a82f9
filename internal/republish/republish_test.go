package republish

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
)

func TestAnyForeignMessageCanBeCopied(t *testing.T) {
	foreign := transport.Message{
		Body: []byte("b"), ID: "urn:uuid:1234", ContentType: "é", Type: "kept", Time: time.Unix(-5, 0),
		Headers: map[string]any{"x-death": []any{int64(1)}, "big": uint64(1 << 63), "fine": int8(1), "cause": "an earlier one"},
	}
	assert.Equal(t, transport.Message{
		Body: []byte("b"), ID: "1234", Type: "kept",
		Headers: map[string]any{"runnel-x-death": "[1]", "big": "9223372036854775808", "fine": int8(1), "cause": "why"},
	}, DeadLetter(foreign, map[string]any{"cause": "why"}))

	for i := range 50 {
		foreign.Headers[strconv.Itoa(i)] = strings.Repeat("\x00é", 4000)
	}
	crowded := DeadLetter(foreign, map[string]any{"cause": "why"})
	require.NoError(t, crowded.Validate())
	assert.Equal(t, "why", crowded.Headers["cause"])
}
