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

func TestADeadLetterKeepsWhatWasRead(t *testing.T) {
	foreign := transport.Message{
		Stream: "s", Body: []byte("b"), ID: "urn:uuid:1234", ContentType: "é", Time: time.Unix(-5, 0), Envelope: &transport.Envelope{RoutingKey: "k"},
		Headers: map[string]any{"x-death": []any{int64(1)}, "bytes": []byte("abc"), "cause": "an earlier one", "the handler's": []string{"a"}},
	}
	want := *foreign.Clone()
	want.Headers["cause"], want.Headers["the handler's"] = "why", "[a]"
	assert.Equal(t, want, DeadLetter(foreign, map[string]any{"cause": "why"}))
	assert.Equal(t, "an earlier one", foreign.Headers["cause"])
}

func TestADeadLetterNamesWhatDoesNotFit(t *testing.T) {
	huge := strings.Repeat("h", transport.MaxHeaderBytes)
	foreign := transport.Message{
		Stream: "s", Envelope: &transport.Envelope{Subject: huge, ReplyTo: "kept"},
		Headers: map[string]any{"a huge one": huge, "small": true},
	}
	assert.Equal(t, transport.Message{
		Stream: "s", Partial: true, Envelope: &transport.Envelope{ReplyTo: "kept"},
		Headers: map[string]any{"small": true, "cause": "why", DroppedHeader: `2: subject, headers["a huge one"]`},
	}, DeadLetter(foreign, map[string]any{"cause": "why"}))
	assert.Equal(t, huge, foreign.Subject())

	for i := range 5000 {
		foreign.Headers[strconv.Itoa(i)] = strings.Repeat("\x00é", i%100)
	}
	crowded := DeadLetter(foreign, map[string]any{"cause": "why"})
	require.NoError(t, crowded.Validate())
	assert.Equal(t, "why", crowded.Headers["cause"])
}
