package transport

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestValidateTakesTheLimitsThemselves(t *testing.T) {
	short := strings.Repeat("s", 255)
	m := Message{
		Body: make([]byte, MaxBodyBytes), Sequence: math.MaxInt64, Time: time.Unix(0, 0),
		Key: short, Filter: short, ID: short, CorrelationID: short, ContentType: short, Type: short, AppID: short,
		Headers: map[string]any{short: strings.Repeat("é", 2048), "X-Upper": nil, "x-request-id": time.Unix(1, 1), "cc": math.MinInt64},
	}
	assert.NoError(t, m.Validate())
}

func TestValidateNamesTheField(t *testing.T) {
	header := func(key string, value any) Message { return Message{Headers: map[string]any{key: value}} }
	read := func(value any) Message { return Message{Stream: "s", Headers: map[string]any{"h": value}} }
	endless, deep := make([]any, 2), any(nil)
	endless[0], endless[1] = endless, endless
	for range 33 {
		deep = []any{deep}
	}
	crowded := Message{Headers: map[string]any{}}
	for i := range 11 {
		crowded.Headers[strconv.Itoa(i)] = strings.Repeat("x", 4096)
	}
	for _, c := range []struct {
		message Message
		field   string
		kind    error
	}{
		{Message{Body: make([]byte, MaxBodyBytes+1)}, "Body", ErrTooLarge},
		{crowded, "Headers", ErrTooLarge},
		{Message{Sequence: math.MaxInt64 + 1}, "Sequence", ErrInvalidMessage},
		{Message{Key: "\xff"}, "Key", ErrInvalidMessage},
		{Message{Filter: "a\x00"}, "Filter", ErrInvalidMessage},
		{Message{ID: "urn:uuid:1"}, "ID", ErrInvalidMessage},
		{Message{CorrelationID: strings.Repeat("x", 256)}, "CorrelationID", ErrInvalidMessage},
		{Message{ContentType: "é"}, "ContentType", ErrInvalidMessage},
		{Message{Type: "amqp-1.0"}, "Type", ErrInvalidMessage},
		{Message{Time: time.Unix(-1, 0)}, "Time", ErrInvalidMessage},
		{header("", 1), `Headers[""]`, ErrInvalidMessage},
		{header("x-runnel-key", "k"), `Headers["x-runnel-key"]`, ErrInvalidMessage},
		{header("x-death", 1), `Headers["x-death"]`, ErrInvalidMessage},
		{header("runnel-fields", "v=1&id=a"), `Headers["runnel-fields"]`, ErrInvalidMessage},
		{Message{Envelope: &Envelope{Subject: strings.Repeat("s", MaxHeaderBytes/2)}}, "Headers", ErrTooLarge},
		{read(make([]byte, MaxHeaderBytes)), "Headers", ErrTooLarge},
		{read(endless), "Headers", ErrTooLarge},
		{read([]any{math.NaN()}), `Headers["h"]`, ErrInvalidMessage},
		{read(map[string]any{"k": []string{}}), `Headers["h"]`, ErrInvalidMessage},
		{read(deep), `Headers["h"]`, ErrInvalidMessage},
		{header("BCC", "q"), `Headers["BCC"]`, ErrInvalidMessage},
		{header("h", uint64(1)), `Headers["h"]`, ErrInvalidMessage},
		{header("h", []byte{1}), `Headers["h"]`, ErrInvalidMessage},
		{header("h", math.NaN()), `Headers["h"]`, ErrInvalidMessage},
		{header("h", float32(math.Inf(1))), `Headers["h"]`, ErrInvalidMessage},
		{header("h", strings.Repeat("x", 4097)), `Headers["h"]`, ErrInvalidMessage},
	} {
		var refused *MessageError
		require.ErrorAs(t, c.message.Validate(), &refused, c.field)
		assert.Equal(t, c.field, refused.Field)
		assert.Equal(t, c.kind, refused.Err, c.field)
		assert.ErrorIs(t, refused, ErrInvalidMessage)
	}
}

func TestCredentialsPrintWithoutThePassword(t *testing.T) {
	login := Credentials{Username: "app", Password: "hunter2"}
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", login, &login, login, login.LogValue()), "hunter2")
}
