package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/transfer"
	"github.com/runnel/runnel/streams"
)

const toURLVariable = "RUNNEL_TO_URL"

// transferOptions are the flags that copy and redrive share.
type transferOptions struct {
	config transfer.Config
	toURL  string
	// fromEnvironment lets the variable stand in for toURL.
	fromEnvironment bool
	store           storeOpener
}

func (o *transferOptions) addTo(cmd *cobra.Command, defaultBroker string) {
	flags := cmd.Flags()
	flags.Var(parsed(&o.toURL, nonEmpty), "to-url", "the `URL` of the destination's broker (default "+defaultBroker+")")
	suggest(cmd, "to-url")
	storeFlag(cmd, &o.store)
	flags.BoolVar(&o.config.SkipExpired, "skip-expired", false, "carry on if retention has removed messages that were not yet sent")
	flags.BoolVar(&o.config.DropForeign, "drop-foreign", false, "leave out the largest headers of a message that has over 40 KiB of them")
	packingFlags(cmd, &o.config.Producer)
}

// withBothEnds connects for the length of work, with one client unless there is a second URL.
func (a *app) withBothEnds(ctx context.Context, from, to string, o transferOptions, work func(transfer.Config) error) error {
	if a.driver == driverOfficial {
		return usagef("--driver official has no exclusive producers, which this command needs")
	}
	return a.withClient(ctx, func(client *streams.Client) (err error) {
		config := o.config
		config.From, config.To, config.Notef = transfer.End{Client: client, Stream: from}, transfer.End{Client: client, Stream: to}, a.console.Notef
		if config.Store, err = o.store(client); err != nil {
			return err
		}
		url := o.toURL
		if o.fromEnvironment {
			url = cmp.Or(url, a.EnvironmentToURL)
		}
		if url == "" {
			return work(config)
		}
		if config.To.Client, err = a.dial(ctx, url); err != nil {
			return fmt.Errorf("the destination's broker: %w", err)
		}
		if o.toURL == "" { // it may be left over from another job
			a.console.Notef("the destination's broker is the one in %s", toURLVariable)
		}
		err = work(config)
		return cmp.Or(err, config.To.Client.Close())
	})
}

// reportTransfer says how much was stored, in a note or in the error.
func (a *app) reportTransfer(err error, verb string, counts *transfer.Counts, to string) error {
	if trimmed := counts.Trimmed.Load(); trimmed > 0 {
		a.console.Notef("left headers out of %s; the header %s names them", count(trimmed, "message"), streams.DroppedHeader)
	}
	done := fmt.Sprintf("%s %s to %q", verb, count(counts.Stored.Load(), "message"), to)
	refused, _ := errors.AsType[*streams.MessageError](err)
	switch {
	case err == nil:
		a.console.Notef("%s", done)
		return nil
	case errors.Is(err, context.Canceled):
		return withCode(exitInterrupted, fmt.Errorf("interrupted; %s, and the same command resumes", done))
	case refused != nil && refused.Field == "Headers":
		return fmt.Errorf("%w (--drop-foreign leaves out what does not fit); %s before it", err, done)
	}
	return fmt.Errorf("%w; %s", err, done)
}
