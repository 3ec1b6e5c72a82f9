package streams

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// RetryForever is the value of ReaderConfig.Retries that never gives up.
const RetryForever = math.MaxInt

// longRetryDelay is a pause that is worth a line in the log.
const longRetryDelay = 3 * time.Second

// HandlerError is a handler's failure that stopped a run. The message at Offset
// and Index is unhandled. It is the first that the reader delivers next time, unless
// Concurrency or FailMessage has left an earlier one unhandled too.
type HandlerError struct {
	Stream string
	Offset uint64
	Index  int
	Err    error
}

func (e *HandlerError) Error() string {
	if e.Index > 0 {
		return fmt.Sprintf("the handler failed at offset %d, index %d: %v", e.Offset, e.Index, e.Err)
	}
	return fmt.Sprintf("the handler failed at offset %d: %v", e.Offset, e.Err)
}

// Unwrap returns the handler's error.
func (e *HandlerError) Unwrap() error { return e.Err }

// PanicError is a handler's panic, which counts as its error.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// FailMessage returns an error for one message of a batch, or nil if err is. A handler
// that returns it, or several joined by errors.Join, has handled the rest of its batch.
// Only those messages are then retried or given to the failure policy, and err may be
// the result of Park or Reject. Joined with any other error, it fails the whole batch.
func FailMessage(m *Message, err error) error {
	if err == nil {
		return nil
	}
	return &messageError{m, err}
}

// messageError has no Unwrap, so that one message's Park is never taken for the batch's.
type messageError struct {
	message *Message
	err     error
}

func (e *messageError) Error() string { return fmt.Sprintf("offset %d: %v", e.message.Offset, e.err) }

func (e *messageError) Is(target error) bool { return errors.Is(e.err, target) }

// failure is the error of some messages.
type failure struct {
	messages []*Message
	err      error
}

// failuresOf reads a handler's result. The failures are in the order of the batch.
func failuresOf(batch []*Message, result error) []failure {
	if result == nil {
		return nil
	}
	var failures []failure
	if single := map[*Message]error{}; collectSingle(result, single) {
		for i, m := range batch {
			if err, failed := single[m]; failed {
				failures = append(failures, failure{batch[i : i+1], err})
			}
		}
		if len(failures) == len(single) {
			return failures
		}
		result = fmt.Errorf("FailMessage was given a message that is not one of the batch's: %w", result)
	}
	return []failure{{batch, result}}
}

// collectSingle reports whether err consists of nothing but FailMessage's errors.
func collectSingle(err error, single map[*Message]error) bool {
	switch err := err.(type) { //nolint:errorlint // this is the walk that errors.As would do
	case *messageError:
		if earlier := single[err.message]; earlier != nil {
			single[err.message] = errors.Join(earlier, err.err)
		} else {
			single[err.message] = err.err
		}
		return true
	case interface{ Unwrap() []error }:
		parts := err.Unwrap()
		return len(parts) > 0 && !slices.ContainsFunc(parts, func(part error) bool { return !collectSingle(part, single) })
	case interface{ Unwrap() error }:
		_, verdict := err.(*deadLetterRequest) // it is about the whole batch
		return !verdict && collectSingle(err.Unwrap(), single)
	}
	return false
}

func messagesOf(failures []failure) (messages []*Message) {
	for _, f := range failures {
		messages = append(messages, f.messages...)
	}
	return messages
}

// settle acts on a handler's result: it retries, and then applies the failure policy. It
// returns the messages that are still unhandled, and why.
func (d *dispatcher) settle(
	ctx, stop context.Context, sleep func(context.Context, time.Duration) error, handle batchHandler, batch []*Message, result error,
) ([]*Message, error) {
	failures := failuresOf(batch, result)
	if len(failures) > 0 && d.crashes.Returned() { // a kill during the retries is not the message's doing
		if err := d.saveCrashes(stop); err != nil {
			return messagesOf(failures), err
		}
	}
	for retries, delay := d.config.Retries, d.config.RetryDelay; len(failures) > 0; retries-- {
		again, err := d.decideOrRetry(ctx, failures, retries > 0)
		if err != nil || len(again) == 0 {
			return messagesOf(again), err
		}
		batch, cause := messagesOf(again), again[0].err
		d.onError(cause)
		if delay >= longRetryDelay {
			d.log.Warn("runnel: waiting to call the handler again", "stream", d.Stream(), "offset", batch[0].Offset, "pause", delay, "error", cause)
		}
		if err := sleep(stop, delay); err != nil {
			return batch, err
		}
		delay += min(delay, d.config.MaxRetryDelay-delay)
		retrying := ctx
		if !slices.ContainsFunc(again, func(f failure) bool { return errors.Is(f.err, ErrSequence) }) {
			retrying = withRetry(ctx)
		}
		failures = failuresOf(batch, d.call(retrying, handle, slices.Clone(batch)))
	}
	return nil, nil
}

// decideOrRetry returns the failures to retry or, with an error, all that are unsettled.
func (d *dispatcher) decideOrRetry(ctx context.Context, failures []failure, mayRetry bool) (left []failure, err error) {
	for _, whole := range failures {
		if mayRetry && !final(whole.err) {
			left = append(left, whole)
			continue
		}
		size := len(whole.messages)
		if d.config.OnMessageFailure != nil && !final(whole.err) {
			size = 1
		}
		for messages := range slices.Chunk(whole.messages, size) {
			f := failure{messages, whole.err}
			if err == nil {
				err = d.decide(ctx, f)
			}
			if err != nil {
				left = append(left, f)
			}
		}
	}
	return left, err
}

// decide applies the failure policy. It returns nil if the messages count as handled.
func (d *dispatcher) decide(ctx context.Context, f failure) error {
	if ctx.Err() != nil { // the shutdown is to blame, not the messages
		return ctx.Err()
	}
	first, err := f.messages[0], f.err
	if policy := d.config.policy(); policy != nil && !final(err) {
		d.onError(err)
		err = policy(ctx, first, err)
	}
	if request, ok := errors.AsType[*deadLetterRequest](err); ok && !errors.Is(err, ErrFenced) {
		err = d.deadLetters.publish(ctx, request, d.Stream(), f.messages)
		switch {
		case err == nil && request.suffix == parked:
			d.parked.Add(int64(len(f.messages)))
		case err == nil:
			d.rejected.Add(int64(len(f.messages)))
		case ctx.Err() != nil:
			return err
		}
	}
	if err != nil {
		return &HandlerError{Stream: d.Stream(), Offset: first.Offset, Index: first.Index, Err: err}
	}
	return nil
}

// final reports whether an error is past the help of retries and OnFailure. A
// fenced reader must stop: the messages are its successor's.
func final(err error) bool {
	return errors.As(err, new(*deadLetterRequest)) || errors.Is(err, ErrFenced)
}

type retryKey struct{}

// withRetry marks the context of a call that repeats an earlier one, so that a named
// producer takes the sequences of that call again.
func withRetry(ctx context.Context) context.Context { return context.WithValue(ctx, retryKey{}, true) }

func isRetry(ctx context.Context) bool { return ctx.Value(retryKey{}) != nil }
