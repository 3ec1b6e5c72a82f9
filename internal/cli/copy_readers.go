package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/cli/transfer"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
)

// readerChoice is whose places a copy carries over.
type readerChoice struct {
	all     bool
	names   []string
	catalog catalogSource
}

func (a *app) readerChoiceFlags(cmd *cobra.Command, choice *readerChoice) {
	cmd.Flags().BoolVar(&choice.all, "readers", false, "carry over the place of every named reader that the source's management API shows")
	cmd.Flags().StringArrayVar(&choice.names, "reader", nil, "carry over the place of the reader `NAME`; may be repeated")
	choice.catalog = a.catalogFlag(cmd)
}

// chooseReaders comes before the copy, so that a mistake shows at once. It also returns the
// shortened names of readers that are asked for and cannot be carried.
func (a *app) chooseReaders(ctx context.Context, c *transfer.Copy, choice readerChoice) (readers []streams.ReaderRef, unknown []string, err error) {
	if !choice.all && len(choice.names) == 0 {
		return nil, nil, nil
	}
	if err := c.CheckCarry(); err != nil {
		return nil, nil, err
	}
	if choice.all {
		users, err := sourceUsers(ctx, c, choice.catalog)
		if err != nil {
			return nil, nil, err
		}
		readers = slices.DeleteFunc(users.Readers, func(r streams.ReaderRef) bool { return transfer.IsCopyName(r.Name) })
		unknown = users.UnknownReaders
	}
	for _, name := range choice.names {
		reader := streams.ReaderRef{Stream: c.From.Stream, Name: name}
		if slices.ContainsFunc(readers, func(r streams.ReaderRef) bool { return r.Name == name }) {
			continue
		}
		if found, err := c.HasPlace(ctx, reader); err != nil {
			return nil, nil, err
		} else if !found {
			return nil, nil, usagef("--reader %q has no checkpoint in %q, in the default store", name, c.From.Stream)
		}
		readers = append(readers, reader)
		unknown = slices.DeleteFunc(unknown, func(short string) bool { return short == sidename.Shorten(name) })
	}
	if len(readers)+len(unknown) == 0 {
		a.console.Notef("%q has no named readers; check that the management API is that of the source's broker", c.From.Stream)
	}
	return readers, unknown, nil
}

func sourceUsers(ctx context.Context, c *transfer.Copy, source catalogSource) (management.Users, error) {
	catalog, err := source(ctx)
	if errors.Is(err, errNoManagement) {
		err = fmt.Errorf("--readers: %w; or instead name each with --reader", err)
	}
	if err != nil {
		return management.Users{}, err
	}
	users, err := catalog.Users(ctx, c.From.Client.Transport(), c.From.Stream)
	return users, withManagementCode(err)
}

const (
	// carryInterval is how far the readers' places trail in a copy that follows.
	carryInterval = 5 * time.Second
	// carryGrace is how long after Ctrl-C they may take to be carried a last time.
	carryGrace = time.Minute
)

// keepCarrying runs beside a copy that follows. The outcomes are left to the last time.
func (a *app) keepCarrying(ctx context.Context, c *transfer.Copy, readers []streams.ReaderRef) (stop func()) {
	return wake.Go(ctx, func(ctx context.Context) {
		for len(readers) > 0 && wake.Sleep(ctx, carryInterval) == nil {
			for _, reader := range readers {
				if _, err := c.Carry(ctx, reader); err != nil && ctx.Err() == nil {
					a.console.Notef("runnel: warning: %v", err)
				}
			}
		}
	})
}

// carryReaders goes on past a reader that fails, and reports them all.
func (a *app) carryReaders(ctx context.Context, c *transfer.Copy, readers []streams.ReaderRef, stopped bool) error {
	if stopped {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), carryGrace)
		defer cancel()
	}
	var failures []error
	conflict := func(format string, args ...any) {
		failures = append(failures, withCode(exitConflict, fmt.Errorf(format, args...)))
	}
	for _, reader := range readers {
		name, to := reader.Name, c.To.Stream
		switch outcome, err := c.Carry(ctx, reader); {
		case errors.Is(err, streams.ErrRecreated): // the usual advice would be for the copy's own place
			conflict("%v; set or delete that checkpoint", err)
		case err != nil:
			failures = append(failures, err)
		case outcome == transfer.NoPlace:
			a.console.Notef("%q no longer has a checkpoint", name)
		case outcome == transfer.Carried:
			a.console.Notef("carried the place of %q over", name)
		case outcome == transfer.Left:
			a.console.Notef("%q has a place of its own in %q, and keeps it", name, to)
		case outcome == transfer.Expired:
			conflict("carried the place of %q over, but retention may have removed messages that it has not handled", name)
		case outcome == transfer.AheadOfCopy && stopped:
			a.console.Notef("%q is ahead of the copy, so in %q it would repeat some messages; run the copy again before it moves there", name, to)
		case outcome == transfer.AheadOfCopy:
			conflict("%q is ahead of the copy, so in %q it would repeat some messages; stop it, and run the copy again", name, to)
		default:
			conflict("%q has an earlier place of its own in %q, and keeps it; to replace that, delete it with 'runnel offsets delete', and run the copy again", name, to)
		}
	}
	return errors.Join(failures...)
}
