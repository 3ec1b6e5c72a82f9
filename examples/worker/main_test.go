package main

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/examples/internal/exampletest"
	"github.com/runnel/runnel/streams"
)

// asWorker makes the test binary run the example, in a process that takes signals.
const asWorker = "RUNNEL_TEST_AS_WORKER"

func TestMain(m *testing.M) {
	if os.Getenv(asWorker) != "" {
		main()
		return
	}
	m.Run()
}

func TestGracefulStopsRepeatNothing(t *testing.T) {
	exampletest.OnBothProtocols(t, func(t *testing.T, target exampletest.Target) {
		require.NoError(t, target.Client.Declare(t.Context(), target.Stream, streams.StreamConfig{MaxAge: time.Hour}))
		bodies := make([]string, 1000)
		for i := range bodies {
			bodies[i] = strconv.Itoa(i)
		}
		target.Publish(t, bodies...)

		var effects []string
		for range 5 {
			effects = append(effects, runUntil(t, target, os.Interrupt)...)
			effects = append(effects, runUntil(t, target, syscall.SIGTERM)...)
		}
		effects = append(effects, runUntil(t, target, syscall.SIGTERM)...) // shows what the tenth stop saved
		require.Equal(t, bodies[:len(effects)], effects)
	})
}

// runUntil starts a worker, signals it as its second handler runs, and returns
// what it printed.
func runUntil(t *testing.T, target exampletest.Target, signal os.Signal) (effects []string) {
	ctx, cancel := context.WithTimeout(t.Context(), exampletest.Patience)
	defer cancel()
	worker := exec.CommandContext(ctx, os.Args[0], target.URL, target.Stream)
	// The race detector would otherwise sleep for a second at each exit.
	worker.Env = append(os.Environ(), asWorker+"=1", "GORACE=atexit_sleep_ms=0")
	worker.Stderr = os.Stderr
	out, err := worker.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, worker.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		effects = append(effects, lines.Text())
		if len(effects) == 2 {
			assert.NoError(t, worker.Process.Signal(signal))
		}
	}
	require.NoError(t, worker.Wait())
	require.GreaterOrEqual(t, len(effects), 2)
	return effects
}

func TestSignalBeforeRunIsNoError(t *testing.T) {
	target := exampletest.NewTarget(t, "mem://")
	require.NoError(t, target.Client.Declare(t.Context(), target.Stream, streams.StreamConfig{MaxAge: time.Hour}))
	reader, err := target.Client.NewReader(t.Context(), target.Stream, streams.ReaderConfig{Name: "worker", From: streams.First()})
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	require.ErrorIs(t, consume(t.Context(), reader, handle), streams.ErrClosed, "no signal explains it")

	signalled, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, consume(signalled, reader, handle))
}
