package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/dedup"
	"github.com/runnel/runnel/internal/cli/resume"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
)

type publishOptions struct {
	config  streams.ProducerConfig
	input   inputOptions
	force   bool
	resume  bool
	headers []string
}

func (a *app) publishingCommands() []*cobra.Command {
	return a.bindings.addTo(a.publishCommand(), a.copyCommand(), a.redriveCommand())
}

func (a *app) publishCommand() *cobra.Command {
	var o publishOptions
	cmd := &cobra.Command{
		Use:   "publish STREAM [FILE]",
		Short: "Publish lines, JSON messages or a whole file",
		Long: `Publish a file, or standard input, and wait until the broker has confirmed it.

Formats:
  lines  each line is a body of up to 1,000,000 bytes; empty lines are skipped
  json   each line is a message as "runnel read --format json" writes it
  raw    the whole input is one body of up to 256 MiB

At a bad line, what came before is stored and nothing after it is sent.

With --name, a line's number is its sequence, and no line is stored twice. If the
name has stored lines before, add --resume to carry on in the same input, which is
first compared with them. While another process holds the name, this one waits.
To copy a stream, use "runnel copy".

--bundle is the fastest way on either protocol, and lets --compress work on both.
Only Runnel's readers open bundles, so upgrade them before you use it.`,
		Example: `  echo hello | runnel publish events
  runnel publish events big.log --name import-1 --resume
  runnel publish events big.log --bundle --compress zstd
  runnel publish orders orders.tsv --key-separator $'\t'
  runnel publish geo --binding-keys amer,emea,apac --route key --key emea
  runnel publish files report.pdf --format raw --header name=report.pdf
  runnel publish events backup.jsonl --format json --name restore-1`,
		Args: arguments("STREAM", "[FILE]"),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 1 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return nil, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.complete(); err != nil {
				return err
			}
			in, interactive := a.Stdin, a.StdinIsTerminal
			if len(args) == 2 && args[1] != "-" {
				file, err := os.Open(args[1])
				if err != nil {
					return err
				}
				defer file.Close()
				in, interactive = file, false
			}
			return a.withClient(cmd.Context(), func(client *streams.Client) error {
				return a.publish(cmd.Context(), client, args[0], in, interactive, o)
			})
		},
	}
	flags := cmd.Flags()
	choiceFlag(cmd, &o.input.format, "format", "what the input holds", formatLines, formatJSON, formatRaw)
	flags.StringVarP(&o.input.defaults.Key, "key", "k", "", "the `KEY` that picks a partition, for messages without one")
	routeFlag(cmd, &o.config.Route)
	flags.Var(parsed(&o.input.keySeparator, nonEmpty), "key-separator", "take each line's key from before the first `TEXT`")
	flags.StringVar(&o.input.defaults.Filter, "filter", "", "the `VALUE` that readers select by, for messages without one")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, "add a text header `NAME=VALUE`; may be repeated")
	flags.StringVar(&o.input.defaults.ContentType, "content-type", "", "the media `TYPE`, for messages without one")
	flags.BoolVar(&o.input.keepEmpty, "keep-empty", false, "publish an empty line as an empty message")
	flags.BoolVar(&o.input.dropForeign, "drop-foreign", false, "leave out what other clients' messages have and Runnel cannot publish")
	packingFlags(cmd, &o.config)
	flags.Var(parsed(&o.config.Name, nonEmpty), "name", "store each line once, as the producer `NAME`")
	flags.BoolVar(&o.resume, "resume", false, "skip the lines that --name has already stored")
	flags.BoolVar(&o.force, "force", false, "with --resume, go on even if those lines have changed")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator")
	return cmd
}

// complete checks the flags against each other, and fills in what follows.
func (o *publishOptions) complete() error {
	in := &o.input
	switch {
	case o.resume && o.config.Name == "":
		return usagef("--resume needs --name")
	case o.force && !o.resume:
		return usagef("--force needs --resume")
	case in.format != formatLines && (in.keepEmpty || in.keySeparator != ""):
		return usagef("--keep-empty and --key-separator need --format lines")
	case in.format != formatJSON && in.dropForeign:
		return usagef("--drop-foreign needs --format json")
	}
	o.config.Split = in.format != formatLines
	in.numbered = o.config.Name != ""
	for _, header := range o.headers {
		name, value, found := strings.Cut(header, "=")
		if _, repeated := in.defaults.Headers[name]; !found || repeated {
			return usagef("--header %q: want NAME=VALUE, and each name once", header)
		}
		if in.defaults.Headers == nil {
			in.defaults.Headers = map[string]any{}
		}
		in.defaults.Headers[name] = value
	}
	if err := in.defaults.Validate(); err != nil {
		return withCode(exitUsage, err)
	}
	return nil
}

func (a *app) publish(ctx context.Context, client *streams.Client, stream string, in io.Reader, interactive bool, o publishOptions) error {
	producer, err := openProducer(ctx, client, stream, o)
	if err != nil {
		return err
	}

	send := producer.Send
	var named *resume.Import
	if o.config.Name != "" {
		if named, err = a.openImport(ctx, client, stream, producer, o); err != nil {
			return errors.Join(err, producer.Close())
		}
		send = named.Send
	}

	stopProgress, measured := func() {}, measure(in)
	if interactive {
		a.console.Notef("publishing what you type; end with Ctrl-D")
	} else {
		stopProgress = a.console.Progress(withPercentage(counting("published", func() uint64 { return producer.Stats().Confirmed }), measured.progress))
	}
	reading, stopReading := whileWorking(ctx, producer)
	source := newSource(input{reading, measured}, o.input)
	inputErr := source.each(func(m streams.Message) error { return send(ctx, m) })
	stopReading()
	var skipped uint64
	if named != nil {
		if inputErr == nil {
			inputErr = named.End()
		}
		named.Finish(ctx, source.unended)
		skipped = named.Skipped
	}
	// Flush waits for as long as the broker needs, and after Ctrl-C Close waits a
	// little. Close reports the failures of both.
	_ = producer.Flush(ctx)
	err = producer.Close()
	stopProgress()

	if mismatch, differs := errors.AsType[*resume.Mismatch](inputErr); differs {
		return withCode(exitConflict, fmt.Errorf("%w; nothing was sent\n"+
			"give a new input another --name, or add --force to skip the stored lines all the same", mismatch))
	}
	stats := producer.Stats()
	if skipped += stats.Skipped; skipped > 0 {
		a.console.Notef("skipped %s that %q had already stored", count(skipped, "message"), o.config.Name)
	}
	source.noteChanges(a.console)
	stored := count(stats.Confirmed, "message")
	switch {
	case err != nil && exitCode(inputErr) == exitBadInput:
		return errors.Join(err, inputErr)
	case err != nil && ctx.Err() != nil:
		return withCode(exitInterrupted, err)
	case err != nil:
		return err
	case errors.Is(inputErr, context.Canceled):
		return withCode(exitInterrupted, fmt.Errorf("interrupted; %s stored", stored))
	case inputErr != nil:
		return fmt.Errorf("%w; %s stored before it", inputErr, stored)
	}
	a.console.Notef("published %s to %q", stored, stream)
	return nil
}

func (a *app) openImport(ctx context.Context, client *streams.Client, stream string, producer *streams.Producer, o publishOptions) (*resume.Import, error) {
	defer a.console.Progress(func() string { return "finding what is stored" })()
	return resume.Open(ctx, resume.Config{
		Client: client, Stream: stream, Name: o.config.Name, Route: o.config.Route, Producer: producer,
		Resume: o.resume, Force: o.force, PlainLines: o.input.format == formatLines, Notef: a.console.Notef,
	})
}

// failurePoll is how soon a failure is noticed while the input is idle.
const failurePoll = time.Second

// whileWorking returns a context that ends soon after the producer has failed, which
// would otherwise go unnoticed while the input is idle.
func whileWorking(ctx context.Context, producer *streams.Producer) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	return ctx, wake.Go(ctx, func(watching context.Context) {
		defer cancel()
		for wake.Sleep(watching, failurePoll) == nil && producer.Flush(watching) == nil {
			continue
		}
	})
}

// openProducer waits for the name, if there is one. Without --resume it refuses a name
// that has been used, or a new input would be skipped as already stored.
func openProducer(ctx context.Context, client *streams.Client, stream string, o publishOptions) (*streams.Producer, error) {
	config := o.config
	config.Exclusive = config.Name != ""
	var partitions []string // to check, since a producer knows only the lowest of their sequences
	if config.Name != "" && !o.resume {
		var err error
		if partitions, err = client.Transport().Partitions(ctx, stream); err != nil {
			return nil, fmt.Errorf("publish to %q: %w", stream, err)
		}
	}
	if err := requireUnusedName(ctx, client, partitions, config.Name); err != nil {
		return nil, err
	}
	producer, err := client.NewProducer(ctx, stream, config)
	if config.Exclusive && errors.Is(err, errors.ErrUnsupported) { // the official backend has no lock
		config.Exclusive = false
		producer, err = client.NewProducer(ctx, stream, config)
	}
	if err != nil {
		return nil, err
	}
	// The name may have been used during the wait.
	if len(partitions) > 1 || producer.LastSequence() > 0 {
		if err := requireUnusedName(ctx, client, partitions, config.Name); err != nil {
			return nil, errors.Join(err, producer.Close())
		}
	}
	return producer, nil
}

func requireUnusedName(ctx context.Context, client *streams.Client, partitions []string, name string) error {
	return wake.ForEach(ctx, len(partitions), func(ctx context.Context, i int) error {
		last, err := dedup.LastSequence(ctx, client.Transport(), partitions[i], name)
		if last > 0 {
			err = withCode(exitConflict, fmt.Errorf("the name %q has already stored lines up to %d in %q; "+
				"add --resume to carry on in the same input, or choose another name for a new one", name, last, partitions[i]))
		}
		return err
	})
}
