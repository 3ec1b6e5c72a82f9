package cli

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/streams"
)

// outcomes gives its errors in turn, and then nil.
type outcomes []error

func (o *outcomes) next() (err error) {
	if len(*o) > 0 {
		err, *o = (*o)[0], (*o)[1:]
	}
	return err
}

func (o *outcomes) Commit(context.Context, *streams.Message) error { return o.next() }

func TestOnlyAFollowerCommitsThroughALongOutage(t *testing.T) {
	for follow, want := range map[bool]error{true: nil, false: streams.ErrUnreachable} {
		a := &app{console: console.New(new(syncBuffer), false)}
		assert.Equal(t, want, a.commit(t.Context(), &outcomes{streams.ErrUnreachable, streams.ErrUnavailable}, nil, follow))
	}
}

func TestWatchOutlastsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr syncBuffer
		a := &app{Process: Process{Stdout: &stdout}, console: console.New(&stderr, false)}
		watch := func(answers outcomes) error {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			return (&lagRun{app: a, format: formatJSON}).watch(ctx, time.Second, func() ([]lagReport, error) {
				if len(answers) == 0 {
					cancel()
				} else if errors.Is(answers[0], streams.ErrUnreachable) {
					time.Sleep(2 * slowAnswer)
				}
				if err := answers.next(); err != nil {
					return nil, err
				}
				return []lagReport{{}}, nil
			})
		}
		require.ErrorIs(t, watch(outcomes{streams.ErrStreamNotFound}), streams.ErrStreamNotFound)
		require.NoError(t, watch(outcomes{nil, streams.ErrUnreachable, streams.ErrVirtualHost, nil}))
		assert.Equal(t, 2, strings.Count(stdout.String(), "\n"))
		assert.Regexp(t, "no answer for 5s.*\n.*cannot reach.*\n.*virtual host", stderr.String())
	})
}

func TestCtrlCWhileConnecting(t *testing.T) {
	t.Parallel()
	for command, code := range map[string]int{
		"read s --follow": exitOK, "lag s r --watch": exitOK, "read s": exitInterrupted, "lag s r": exitInterrupted,
	} {
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		ctx, interrupt := context.WithCancel(t.Context())
		ended := make(chan result, 1)
		go func() { ended <- execute(ctx, "amqp://"+silent.Addr().String(), strings.Fields(command)...) }()
		conn, err := silent.Accept()
		require.NoError(t, err)
		interrupt()
		got := <-ended
		assert.Equal(t, code, got.code, got.stderr)
		conn.Close()
		silent.Close()
	}
}
