package cli

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEndOfInputJustBeforeASignalIsAnInterruption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(signalDelay/2, cancel)
		_, err := io.ReadAll(input{ctx, strings.NewReader("half a fi")})
		assert.ErrorIs(t, err, context.Canceled)
	})
}
