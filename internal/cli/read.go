package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"text/template"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/notation"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

type readOptions struct {
	config      streams.ReaderConfig
	format      string
	template    *template.Template
	keys        *keySelector // nil without --key
	from, until string
	tail        uint
	count       uint64
	follow      bool
	store       storeOpener
	// choseStart is set if the user said where to start.
	choseStart bool
}

func (a *app) readCommand() *cobra.Command {
	var o readOptions
	cmd := &cobra.Command{
		Use:   "read STREAM",
		Short: "Write a stream's messages to standard output",
		Long: `Write a stream's messages to standard output, from the first to the present end,
or with --follow for ever.

Formats:
  lines  each body, and a newline
  json   an object per line, with the offset, headers and all other properties
  raw    the bodies with nothing between them, to get a whole file back

` + templateHelp + `

A TIME is such as 14:02, yesterday, "2026-01-02 15:04" or 2026-01-02T15:04:05Z,
and is local unless it ends in UTC or +0100. It can also be now, an age such as
15m or 1w, or a Unix time such as @1767366245. It refers to when the broker stored
a message. The messages of a bundle share an offset, but --count, --tail and
--name count each of them.

With --name the reader carries on after what it last wrote, and --from applies
only to its first run. It waits for each save, which a broker alarm holds up,
unless --commit-every lets it read on.

On a terminal, control characters are shown as escapes.`,
		Example: `  runnel read events --tail 10 --follow
  runnel read events --from 2h --until 1h --format json
  runnel read events --name archiver >> events.log
  runnel read orders --filter eu --filter uk --partition 0
  runnel read orders --key customer-7 --template '{{.Offset}} {{.JSON.total}}'
  runnel read files --tail 1 --format raw > report.pdf`,
		Args:              arguments("STREAM"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.complete(cmd.Flags().Changed); err != nil {
				return err
			}
			ctx := cmd.Context()
			read := func(client *streams.Client) error { return a.read(ctx, client, args[0], o) }
			if !o.follow {
				return a.withClient(ctx, read)
			}
			ctx, stop := a.whileOutputIsOpen(ctx)
			defer stop()
			return endless(a.withClient(ctx, read))
		},
	}
	flags := cmd.Flags()
	choiceFlag(cmd, &o.format, "format", "what to write", formatLines, formatJSON, formatRaw)
	flags.Var(parsed(&o.template, parseTemplate), "template", "write each message by a Go `TEMPLATE`, such as '{{.Offset}} {{.Body}}'")
	flags.VarP(parsed(&o.keys, func(key string) (*keySelector, error) {
		_, err := nonEmpty(key)
		return &keySelector{key: key}, err
	}), "key", "k", "only messages with this `KEY`, read from its partition alone")
	flags.StringVar(&o.from, "from", "first", "start at `POSITION`: first, last (chunk), next, an offset or a time")
	flags.StringVar(&o.until, "until", "", "stop at `POSITION`: end, after an offset, or before a time")
	flags.UintVar(&o.tail, "tail", 0, "start with the last `N` messages of each partition")
	flags.Uint64VarP(&o.count, "count", "n", 0, "stop after `N` messages")
	flags.BoolVarP(&o.follow, "follow", "f", false, "wait for more messages at the end")
	flags.StringArrayVar(&o.config.Filters, "filter", nil, "only messages with the filter `VALUE`; may be repeated")
	flags.BoolVar(&o.config.MatchUnfiltered, "match-unfiltered", false, "with --filter, also messages that have no filter value")
	flags.StringArrayVarP(&o.config.Partitions, "partition", "p", nil, "only the `PARTITION` with this number, key or name; may be repeated")
	flags.Var(parsed(&o.config.Name, nonEmpty), "name", "keep a checkpoint as the reader `NAME`")
	storeFlag(cmd, &o.store)
	flags.IntVar(&o.config.CommitEvery, "commit-every", 0, "save the checkpoint in the background, and write up to `N` messages ahead of it")
	flags.BoolVar(&o.config.SingleActive, "single-active", false, "stand by while another reader with this --name is active")
	flags.BoolVar(&o.config.SkipExpired, "skip-expired", false, "carry on if retention has removed unread messages")
	cmd.MarkFlagsMutuallyExclusive("from", "tail")
	cmd.MarkFlagsMutuallyExclusive("format", "template")
	cmd.MarkFlagsMutuallyExclusive("key", "partition")
	suggest(cmd, "key")
	suggest(cmd, "template")
	suggest(cmd, "from", "first", "last", "next", "today", "yesterday")
	suggest(cmd, "until", "end")
	return cmd
}

// complete checks the flags against each other, and fills in what follows.
func (o *readOptions) complete(given func(flag string) bool) (err error) {
	c, now := &o.config, time.Now()
	_, untilOffset := notation.Offset(o.until)
	switch {
	case given("count") && o.count == 0:
		return usagef("--count must be above zero")
	case c.Name == "" && (c.SingleActive || given("store")):
		return usagef("--single-active and --store need --name")
	case given("commit-every") && (c.Name == "" || c.CommitEvery <= 0):
		return usagef("--commit-every needs --name, and a number above zero")
	case c.MatchUnfiltered && len(c.Filters) == 0:
		return usagef("--match-unfiltered needs --filter")
	case o.keys != nil && c.Name != "" && o.tail > 0:
		return usagef("--key and --tail do not go with --name; use --from")
	case o.follow && given("until") && !untilOffset:
		return usagef("with --follow, --until takes only an offset")
	}
	if c.From, err = notation.Start(o.from, now); err != nil {
		return usagef("--from %q: %w", o.from, err)
	}
	if given("tail") {
		c.From = streams.Tail(int(o.tail))
	}
	c.StoredAt = o.format == formatJSON || o.template != nil
	o.choseStart = given("from") || given("tail")
	if given("until") {
		if c.Until, err = notation.Stop(o.until, now); err != nil {
			return usagef("--until %q: %w", o.until, err)
		}
	} else if !o.follow {
		c.Until = streams.End()
	}
	// Only the reader knows what it filtered out, so then it saves too. That is as
	// safe, because a batch is not handled until it has been written.
	c.ManualCommit = c.Name != "" && len(c.Filters) == 0 && o.keys == nil && c.CommitEvery == 0
	return nil
}

func (a *app) read(ctx context.Context, client *streams.Client, stream string, o readOptions) (err error) {
	if o.config.Store, err = o.store(client); err != nil {
		return err
	}
	if o.keys != nil {
		if stream, err = a.narrowToKey(ctx, client, stream, &o); err != nil {
			return err
		}
	}
	noted, err := a.checkRange(ctx, client, stream, &o)
	if err != nil {
		return err
	}
	reader, err := a.openReader(ctx, client, stream, o)
	if err != nil {
		return err
	}
	p := a.newPrinter(o.format, o.template, o.count)
	// Messages on the terminal are their own progress, and so are those that the
	// rest of a pipeline may be showing there.
	if a.StdoutIsFile && a.console.ShowsProgress() {
		defer a.console.Progress(readProgress(ctx, client, reader, &o, p.printed.Load))()
	}
	err = reader.RunBatches(ctx, streams.BatchConfig{MaxMessages: 10_000, MaxBytes: 1 << 20},
		func(ctx context.Context, batch []*streams.Message) error {
			if o.keys != nil {
				batch = o.keys.pick(batch)
			}
			written, err := p.print(ctx, batch)
			inBackground := o.config.CommitEvery > 0 && err == nil
			if o.config.Name != "" && written > 0 && !inBackground {
				last := batch[written-1]
				failure := a.commit(ctx, reader, last, o.follow)
				if server, ok := o.config.Store.(*offsets.Server); ok && failure == nil && errors.Is(err, errCountReached) {
					failure = checkStoppedBetweenBundles(ctx, server, o.config.Name, last)
				}
				if failure != nil {
					p.fail(failure)
					return failure
				}
			}
			return err
		})
	// The printer knows the cause even if Ctrl-C came at the same time.
	err = cmp.Or(p.failure(), err)
	if errors.Is(err, errCountReached) || errors.Is(err, errClosedPipe) || o.follow && endless(err) == nil {
		err = nil
	} else if err == nil && p.printed.Load() == 0 && !noted {
		a.noteNothingRead(ctx, client, stream, &o)
	}
	return cmp.Or(err, reader.Close())
}

// checkStoppedBetweenBundles fails if the broker's tracking could not record the place
// after last. The same command would otherwise write the same messages for ever.
func checkStoppedBetweenBundles(ctx context.Context, server *offsets.Server, name string, last *streams.Message) error {
	stored, err := server.Load(ctx, offsets.Key{Stream: last.Stream, Reader: name})
	if err == nil && stored.Next == last.Offset {
		err = usagef("--count ended inside the bundle at offset %d of %q, and --store server keeps only an offset, "+
			"so the next run writes that bundle from its start; use another --store, or --until", last.Offset, last.Stream)
	}
	return err
}

type committer interface {
	Commit(context.Context, *streams.Message) error
}

// commitGrace is how long after Ctrl-C what was written may still be recorded.
const commitGrace = 5 * time.Second

// commit outlasts any outage with keepTrying, as the reader itself does.
func (a *app) commit(ctx context.Context, reader committer, m *streams.Message, keepTrying bool) error {
	err := reader.Commit(ctx, m)
	for keepTrying && ctx.Err() == nil && errors.Is(err, streams.ErrUnavailable) {
		a.console.Notef("runnel: warning: %v", err)
		err = reader.Commit(ctx, m)
	}
	if err == nil || ctx.Err() == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitGrace)
	defer cancel()
	return reader.Commit(ctx, m)
}

func (a *app) openReader(ctx context.Context, client *streams.Client, stream string, o readOptions) (_ *streams.Reader, err error) {
	c := o.config
	if c.Partitions, err = namePartitions(ctx, client, stream, c.Partitions); err != nil {
		return nil, err
	}
	if c.Name != "" && o.choseStart {
		places, err := client.Checkpoints(ctx, streams.ReaderRef{Stream: stream, Name: c.Name, Store: c.Store})
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(places, hasCheckpoint) {
			a.console.Notef("%q carries on from its checkpoint; 'runnel offsets set' moves that", c.Name)
		}
	}
	if c.SingleActive {
		a.console.Notef("joining the group %q", c.Name)
		c.OnActive = func(partition string, active bool) {
			if active {
				a.console.Notef("active on %q", partition)
			} else {
				a.console.Notef("no longer active on %q", partition)
			}
		}
	}
	return client.NewReader(ctx, stream, c)
}

// namePartitions replaces numbers and binding keys by names, which other clients choose freely.
func namePartitions(ctx context.Context, client *streams.Client, stream string, chosen []string) ([]string, error) {
	if len(chosen) == 0 {
		return nil, nil
	}
	all, err := client.Transport().Partitions(ctx, stream)
	if err != nil {
		return nil, fmt.Errorf("read %q: %w", stream, err)
	}
	all = superstream.Distinct(all)
	names := slices.Clone(chosen)
	for i, name := range names {
		if index, err := strconv.Atoi(name); err == nil && index >= 0 && index < len(all) {
			names[i] = all[index]
		} else if byKey := stream + "-" + name; slices.Contains(all, byKey) && !slices.Contains(all, name) {
			names[i] = byKey
		}
	}
	return names, nil
}
