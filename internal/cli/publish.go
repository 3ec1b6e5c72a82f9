package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
)

type publishOptions struct {
	config   streams.ProducerConfig
	input    inputOptions
	compress string
	resume   bool
	headers  []string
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
name has stored lines before, add --resume to carry on in the same input.`,
		Example: `  echo hello | runnel publish events
  runnel publish events big.log --name import-1 --resume
  runnel publish orders orders.tsv --key-separator $'\t'
  runnel publish geo --binding-keys amer,emea,apac --route key --key emea
  runnel publish files report.pdf --format raw --header name=report.pdf
  runnel read events --format json | runnel publish copy --format json`,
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
	route := parsed(&o.config.Route, parseRoute)
	route.forms = "hash|key"
	flags.Var(route, "route", "pick the partition by the key's hash (the default), or by its binding")
	suggest(cmd, "route", "hash", "key")
	flags.Var(parsed(&o.input.keySeparator, nonEmpty), "key-separator", "take each line's key from before the first `TEXT`")
	flags.StringVar(&o.input.defaults.Filter, "filter", "", "the `VALUE` that readers select by, for messages without one")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, "add a text header `NAME=VALUE`; may be repeated")
	flags.StringVar(&o.input.defaults.ContentType, "content-type", "", "the media `TYPE`, for messages without one")
	flags.BoolVar(&o.input.keepEmpty, "keep-empty", false, "publish an empty line as an empty message")
	flags.BoolVar(&o.input.dropForeign, "drop-foreign", false, "leave out what other clients' messages have and Runnel cannot publish")
	flags.BoolVar(&o.config.Pack, "pack", false, "store many messages in each log entry, which is faster")
	choiceFlag(cmd, &o.compress, "compress", "pack and compress; readers over AMQP then miss the messages", codecNames()...)
	flags.Var(parsed(&o.config.Name, nonEmpty), "name", "store each line once, as the producer `NAME`")
	flags.BoolVar(&o.resume, "resume", false, "skip the lines that --name has already stored")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator")
	return cmd
}

func parseRoute(text string) (streams.Route, error) {
	switch text {
	case "hash":
		return streams.RouteByHash, nil
	case "key":
		return streams.RouteByKey, nil
	}
	return 0, errors.New("want hash or key")
}

var codecs = []streams.Compression{streams.NoCompression, streams.Gzip, streams.Snappy, streams.LZ4, streams.Zstd}

func codecNames() (names []string) {
	for _, codec := range codecs {
		names = append(names, codec.String())
	}
	return names
}

// complete checks the flags against each other, and fills in what follows.
func (o *publishOptions) complete() error {
	in := &o.input
	switch {
	case o.resume && o.config.Name == "":
		return usagef("--resume needs --name")
	case in.format != formatLines && (in.keepEmpty || in.keySeparator != ""):
		return usagef("--keep-empty and --key-separator need --format lines")
	case in.format != formatJSON && in.dropForeign:
		return usagef("--drop-foreign needs --format json")
	}
	for _, codec := range codecs {
		if codec.String() == o.compress {
			o.config.Compression = codec
		}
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
	if o.config.Name != "" && !o.resume {
		if err := requireUnusedName(ctx, client, stream, o.config.Name); err != nil {
			return err
		}
	}
	producer, err := client.NewProducer(ctx, stream, o.config)
	if err != nil {
		return err
	}

	stopProgress := func() {}
	if interactive {
		a.console.Notef("publishing what you type; end with Ctrl-D")
	} else {
		stopProgress = a.console.Progress(counting("published", func() uint64 { return producer.Stats().Confirmed }))
	}
	reading, stopReading := whileWorking(ctx, producer)
	source := newSource(input{reading, in}, o.input)
	inputErr := source.each(func(m streams.Message) error { return producer.Send(ctx, m) })
	stopReading()
	// Flush waits for as long as the broker needs, and after Ctrl-C Close waits a
	// little. Close reports the failures of both.
	_ = producer.Flush(ctx)
	err = producer.Close()
	stopProgress()

	stats := producer.Stats()
	if stats.Skipped > 0 {
		a.console.Notef("skipped %s that %q had already stored", count(stats.Skipped, "message"), o.config.Name)
	}
	source.noteSurprises(a.console)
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

// whileWorking returns a context that ends soon after the producer has failed, which
// would otherwise go unnoticed while the input is idle.
func whileWorking(ctx context.Context, producer *streams.Producer) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for wake.Sleep(ctx, time.Second) == nil {
			if producer.Flush(ctx) != nil {
				cancel()
			}
		}
	})
	return ctx, func() {
		cancel()
		watching.Wait()
	}
}

// requireUnusedName keeps a new input from being skipped as already stored. It asks
// each partition, as a super stream's producer knows only the lowest sequence.
func requireUnusedName(ctx context.Context, client *streams.Client, stream, name string) error {
	partitions, err := client.Transport().Partitions(ctx, stream)
	if err != nil {
		return fmt.Errorf("publish to %q: %w", stream, err)
	}
	partitions = superstream.Distinct(partitions)
	const atOnce = 8
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, partition := range partitions {
		group.Go(func() error {
			producer, err := client.NewProducer(ctx, partition, streams.ProducerConfig{Name: name})
			if err != nil {
				return err
			}
			if last := producer.LastSequence(); last > 0 {
				err = withCode(exitConflict, fmt.Errorf("the name %q has already stored lines up to %d in %q; "+
					"add --resume to carry on in the same input, or choose another name for a new one", name, last, partition))
			}
			return cmp.Or(err, producer.Close())
		})
	}
	return group.Wait()
}
