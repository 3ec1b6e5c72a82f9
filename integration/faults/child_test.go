package faults_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

// jobVariable makes the test binary do a job instead of running tests.
const jobVariable = "RUNNEL_FAULTS_JOB"

// A job is work for a process of its own, which can be killed or weighed. One of
// its pointers is set.
type job struct {
	URL, Stream string
	Heartbeat   time.Duration

	Project *projection
	Stall   *stall
	Idle    *idleReader
	Crash   *crash
	Pipe    *piping
}

func runChild() int {
	go func() { // The parent's end closes however it dies.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	if err := doJob(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func doJob(ctx context.Context) error {
	var j job
	if err := json.Unmarshal([]byte(os.Getenv(jobVariable)), &j); err != nil {
		return err
	}
	options := []streams.Option{streams.WithQuietPeriod(testbroker.QuietPeriod)}
	if j.Heartbeat > 0 {
		options = append(options, streams.WithHeartbeat(j.Heartbeat))
	}
	if j.Crash != nil {
		options = append(options, streams.WithHooks(j.Crash.hooks()))
	}
	client, err := streams.Dial(ctx, j.URL, options...)
	if err != nil {
		return err
	}
	defer client.Close()
	switch {
	case j.Project != nil:
		return j.Project.run(ctx, client, j.Stream)
	case j.Stall != nil:
		return j.Stall.run(ctx, client, j.Stream)
	case j.Crash != nil:
		return j.Crash.run(ctx, client, j.Stream)
	case j.Pipe != nil:
		return j.Pipe.run(ctx, client, j.Stream)
	default:
		return j.Idle.run(ctx, client, j.Stream)
	}
}

type child struct {
	process        *os.Process
	stdout, stderr syncBuffer
	done           chan struct{}
	err            error // once done
}

func startChild(tb testing.TB, j job) *child {
	tb.Helper()
	encoded, err := json.Marshal(j)
	require.NoError(tb, err)
	binary, err := os.Executable()
	require.NoError(tb, err)
	c := &child{done: make(chan struct{})}
	command := exec.CommandContext(tb.Context(), binary)
	command.Env = append(os.Environ(), jobVariable+"="+string(encoded))
	command.Stdout, command.Stderr = &c.stdout, &c.stderr
	_, err = command.StdinPipe()
	require.NoError(tb, err)
	require.NoError(tb, command.Start())
	c.process = command.Process
	go func() {
		defer close(c.done)
		c.err = command.Wait()
	}()
	c.stderr.showOnFailure(tb, "the child's errors")
	tb.Cleanup(func() { <-c.done })
	return c
}

func (c *child) requireRunning(tb testing.TB) {
	tb.Helper()
	select {
	case <-c.done:
		tb.Fatalf("the child ended by itself: %v", c.err)
	default:
	}
}

func (c *child) kill(tb testing.TB) {
	tb.Helper()
	c.requireRunning(tb)
	require.NoError(tb, c.process.Kill())
	<-c.done
	require.NotContains(tb, c.stderr.String(), "DATA RACE")
}
