package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/runnel/runnel/internal/wake"
)

// errClosedPipe is the end of whatever read standard output, as after "| head".
var errClosedPipe = errors.New("standard output is closed")

var errBlocked = errors.New("interrupted while standard output was blocked; its last message may be cut short")

// writeGrace lets a write that is under way at Ctrl-C end on a whole line.
const writeGrace = time.Second

// signalDelay is how long the end of the input waits for a signal. Ctrl-C also ends
// the program that feeds a pipe, and its half line or half file must not pass for
// a whole one.
const signalDelay = 50 * time.Millisecond

type ioResult struct {
	n   int
	err error
}

// inBackground runs a read or write that cannot be cancelled. If the caller gives
// up on it, its goroutine and buffer stay in use until the process ends.
func inBackground(call func([]byte) (int, error), p []byte) <-chan ioResult {
	done := make(chan ioResult, 1)
	go func() {
		n, err := call(p)
		done <- ioResult{n, err}
	}()
	return done
}

// input is a reader that fails once ctx ends, even while it is blocked.
type input struct {
	ctx  context.Context
	from io.Reader
}

func (in input) Read(p []byte) (int, error) {
	if in.ctx.Err() == nil {
		select {
		case t := <-inBackground(in.from.Read, p):
			if errors.Is(t.err, io.EOF) {
				_ = wake.Sleep(in.ctx, signalDelay) // ctx is checked next
			}
			if in.ctx.Err() == nil {
				return t.n, t.err
			}
		case <-in.ctx.Done():
		}
	}
	return 0, in.ctx.Err()
}

// output is standard output. A write that is blocked fails soon after ctx ends.
type output struct {
	ctx context.Context
	to  io.Writer
	err error
}

func (out *output) Write(p []byte) (int, error) {
	if out.err != nil {
		return 0, out.err
	}
	var t ioResult
	done := inBackground(out.to.Write, p)
	select {
	case t = <-done:
	case <-out.ctx.Done():
		select {
		case t = <-done:
		case <-time.After(writeGrace):
			out.err = withCode(exitInterrupted, errBlocked)
			return 0, out.err
		}
	}
	if isClosedPipe(t.err) {
		out.err = errClosedPipe
	} else if t.err != nil {
		out.err = fmt.Errorf("write the output: %w", t.err)
	}
	return t.n, out.err
}

// outputPoll is soon enough for a pipeline that ends, as with "| head".
const outputPoll = 250 * time.Millisecond

// whileOutputIsOpen returns a context that ends soon after the output's reader has
// gone, which a command with nothing to write would not notice.
func (a *app) whileOutputIsOpen(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	return ctx, wake.Go(ctx, func(watching context.Context) {
		defer cancel()
		for wake.Sleep(watching, outputPoll) == nil && (a.StdoutClosed == nil || !a.StdoutClosed()) {
			continue
		}
	})
}
