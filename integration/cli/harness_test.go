package cli_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/cli"
	"github.com/runnel/runnel/streams"
)

const (
	// asCommand makes the test binary be the command, for tests of signals and pipes.
	asCommand = "RUNNEL_TEST_AS_COMMAND"
	patience  = 90 * time.Second
)

// The documented exit codes, which scripts rely on.
const (
	exitOK          = 0
	exitFailure     = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitRefused     = 4
	exitNotFound    = 5
	exitConflict    = 6
	exitBadInput    = 7
	exitInterrupted = 130
)

var broker *testbroker.Broker

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		os.Exit(cli.Main())
	}
	// The tests mostly wait for the broker, so more can run than there are cores.
	err := flag.Set("test.parallel", "8")
	if err == nil {
		broker, err = testbroker.Start(context.Background(), testbroker.Options{Management: true})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := broker.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// syncBuffer is an output that a test can read while the command writes.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *syncBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *syncBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *syncBuffer) await(t *testing.T, want string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(s.String(), want) }, patience, 5*time.Millisecond, "waiting for %q", want)
}

// user runs commands on one URL.
type user struct {
	t   *testing.T
	url string
	cli.Process
}

// onBoth runs a test on each protocol, beside the other tests.
func onBoth(t *testing.T, test func(t *testing.T, u user)) {
	t.Parallel()
	for name, url := range map[string]string{"native": broker.NativeURL(), "amqp": broker.AMQPURL()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, user{t: t, url: url})
		})
	}
}

func onNative(t *testing.T) user {
	t.Parallel()
	return user{t: t, url: broker.NativeURL()}
}

func (u user) at(url string) user { u.url = url; return u }

func (u user) typing(text string) user { return u.reading(strings.NewReader(text)) }

func (u user) reading(stdin io.Reader) user { u.Stdin = stdin; return u }

// job is a command under way, or ended.
type job struct {
	t              *testing.T
	stdout, stderr syncBuffer
	interrupt      context.CancelFunc
	done           chan struct{}
	code           int
}

func (u user) start(args ...string) *job {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	j := &job{t: u.t, interrupt: cancel, done: make(chan struct{})}
	p := u.Process
	p.Stderr, p.EnvironmentURL = &j.stderr, u.url
	if p.Stdout == nil {
		p.Stdout = &j.stdout
	}
	go func() {
		defer close(j.done)
		j.code = cli.Run(ctx, args, p)
	}()
	u.t.Cleanup(func() { cancel(); <-j.done })
	return j
}

// ends requires an exit code, and texts on standard error.
func (j *job) ends(code int, notes ...string) *job {
	j.t.Helper()
	<-j.done
	require.Equal(j.t, code, j.code, "stderr: %s", j.stderr.String())
	for _, note := range notes {
		require.Contains(j.t, j.stderr.String(), note)
	}
	return j
}

// ok runs a command that must succeed, and returns its output.
func (u user) ok(args ...string) string {
	u.t.Helper()
	return u.start(args...).ends(exitOK).stdout.String()
}

func uniqueName() string { return "cli-" + rand.Text()[:10] }

// stream declares a stream that goes when the test ends, with the checkpoints of
// the reader named "r".
func (u user) stream(flags ...string) string { return u.streamNamed(uniqueName(), flags...) }

func (u user) streamNamed(name string, flags ...string) string {
	u.t.Helper()
	u.ok(append([]string{"declare", name, "--max-age", "1h"}, flags...)...)
	client := u.client()
	partitions, err := client.Transport().Partitions(u.t.Context(), name)
	require.NoError(u.t, err)
	u.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := client.Delete(ctx, name); err != nil {
			require.ErrorIs(u.t, err, streams.ErrStreamNotFound)
		}
		for _, partition := range partitions {
			require.NoError(u.t, client.DeleteCheckpoint(ctx, streams.ReaderRef{Stream: partition, Name: "r"}))
		}
	})
	return name
}

// streamOf is stream, holding these lines.
func (u user) streamOf(lines string) string {
	u.t.Helper()
	name := u.stream()
	u.typing(lines).ok("publish", name)
	return name
}

func (u user) client() *streams.Client {
	client, err := streams.Dial(u.t.Context(), u.url, streams.WithQuietPeriod(testbroker.QuietPeriod))
	require.NoError(u.t, err)
	u.t.Cleanup(func() { client.Close() })
	return client
}

// numbers returns the lines from first to last.
func numbers(first, last int) string {
	var lines strings.Builder
	for n := first; n <= last; n++ {
		fmt.Fprintln(&lines, n)
	}
	return lines.String()
}
