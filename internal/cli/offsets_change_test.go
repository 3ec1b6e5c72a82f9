package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/streams"
)

func TestOnlyAPositionOutsideTheStreamGetsAWarning(t *testing.T) {
	for position, want := range map[string]string{
		"99": "before the oldest message", "100": "^$", "200": "^$", "201": "past the end.* 100 to 199", "first": "^$", "1h": "^$", "now": "^$",
	} {
		var stderr syncBuffer
		a := &app{console: console.New(&stderr, false)}
		a.warnOfPosition(position, streams.Extent{Stream: "s", First: 100, Next: 200})
		assert.Regexp(t, want, stderr.String(), position)
	}
}
