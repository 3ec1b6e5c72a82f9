package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/examples/internal/exampletest"
	"github.com/runnel/runnel/streams"
)

// asExample makes the test binary run the example, in a process that can die.
const asExample = "RUNNEL_TEST_AS_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asExample) != "" {
		main()
		return
	}
	m.Run()
}

func TestTheFifthStartGetsPastThePoison(t *testing.T) {
	exampletest.OnBothProtocols(t, func(t *testing.T, target exampletest.Target) {
		require.NoError(t, target.Client.Declare(t.Context(), target.Stream, streams.StreamConfig{MaxAge: time.Hour}))
		t.Cleanup(func() { _ = target.Client.Delete(context.Background(), target.Stream+".parked") })
		target.Publish(t, "tea", "poison", "cake")
		start := func(args ...string) (printed []string, status int) {
			ctx, cancel := context.WithTimeout(t.Context(), exampletest.Patience)
			defer cancel()
			example := exec.CommandContext(ctx, os.Args[0], append([]string{target.URL, target.Stream}, args...)...)
			example.Env, example.Stderr = append(os.Environ(), asExample+"=1", "GORACE=atexit_sleep_ms=0"), t.Output()
			out, _ := example.Output() // the status tells
			return strings.Fields(string(out)), example.ProcessState.ExitCode()
		}
		for range 4 {
			_, status := start()
			require.Equal(t, 3, status)
		}
		for _, step := range []struct{ args, want []string }{
			{nil, []string{"cake"}}, {[]string{"parked"}, []string{"poison"}}, {[]string{"parked"}, []string{}},
		} {
			printed, status := start(step.args...)
			assert.Zero(t, status)
			assert.Equal(t, step.want, printed)
		}
	})
}
