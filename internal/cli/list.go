package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/cli/notation"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// streamsAtOnce bounds the streams that are surveyed side by side.
const streamsAtOnce = 8

// listedStream is a plain stream, or a super stream with the sums of its partitions.
type listedStream struct {
	Stream      string `json:"stream"`
	SuperStream bool   `json:"super_stream"`
	// Retention is nil if the partitions differ, or it is not known yet.
	Retention *retentionReport `json:"retention"`
	sizeReport
	// These two are nil if they could not be found.
	Readers    []string          `json:"readers"`
	Producers  []string          `json:"producers"`
	Partitions []listedPartition `json:"partitions"`
}

type listedPartition struct {
	Stream      string           `json:"stream"`
	BindingKeys []string         `json:"binding_keys,omitempty"`
	Retention   *retentionReport `json:"retention"`
	sizeReport
}

// sizeReport has nil for what the broker has not counted yet.
type sizeReport struct {
	Offsets        *uint64 `json:"offsets"`
	Segments       *uint64 `json:"segments"`
	EstimatedBytes *uint64 `json:"estimated_bytes"`
}

func (a *app) listCommand() *cobra.Command {
	var (
		format string
		source catalogSource
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the streams, with their retention, size, readers and producers",
		Long: `List the streams and super streams of the URL's virtual host, with the retention in
force, their size, and their named readers and producers. It needs the management
API, and writes nothing.

The broker reports no size in bytes, so SIZE is what the stream's segments would
take if all were full. OFFSETS and SIZE trail by a few seconds.`,
		Example: `  export ` + management.URLVariable + `=http://guest:guest@localhost:15672
  runnel list
  runnel list --format json | jq -r 'select(.readers == []) | .stream'`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			catalog, err := source(cmd.Context())
			if err != nil {
				return err
			}
			if err := catalog.AddCounts(cmd.Context()); err != nil {
				return withManagementCode(err)
			}
			return a.list(cmd.Context(), catalog, format)
		},
	}
	reportFlag(cmd, &format)
	source = a.catalogFlag(cmd)
	return cmd
}

func (a *app) list(ctx context.Context, catalog *management.Catalog, format string) error {
	var t transport.Transport
	if catalog.HasSideStreams() {
		if client, err := a.dial(ctx, a.urls()); err == nil {
			defer client.Close()
			t = client.Transport()
		} else if ctx.Err() == nil {
			a.console.Notef("runnel: warning: readers whose checkpoints were deleted are listed too, as the broker cannot be asked: %v", err)
		}
	}
	names := catalog.Whole()
	listed := make([]listedStream, len(names))
	failure := a.forEachStream(ctx, names, func(i int) error {
		listed[i] = listStream(catalog, names[i])
		users, err := catalog.Users(ctx, t, names[i])
		if err == nil {
			listed[i].Readers = withShortened(readerNames(users.Readers), users.UnknownReaders)
			listed[i].Producers = withShortened(users.Producers, users.UnknownProducers)
		}
		return withManagementCode(err)
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(names) == 0 {
		a.console.Notef("the virtual host has no streams")
		return nil
	}
	return cmp.Or(show(a, format, listTable(listed), listed...), failure)
}

// forEachStream goes on after a failure, so that one broken stream hides no other. It
// warns of all but the first, which it returns.
func (a *app) forEachStream(ctx context.Context, names []string, work func(i int) error) (first error) {
	failures := make([]error, len(names))
	var all errgroup.Group
	all.SetLimit(streamsAtOnce)
	for i := range names {
		all.Go(func() error {
			failures[i] = work(i)
			return nil
		})
	}
	_ = all.Wait() // the failures are in their list
	for _, err := range failures {
		if first != nil && err != nil && ctx.Err() == nil {
			a.console.Notef("runnel: warning: %v", err)
		}
		first = cmp.Or(first, err)
	}
	return first
}

func listStream(catalog *management.Catalog, name string) listedStream {
	keys := map[string][]string{}
	for _, b := range catalog.Bindings(name) {
		keys[b.Partition] = append(keys[b.Partition], b.Key)
	}
	s := listedStream{Stream: name, SuperStream: len(keys) > 0, Retention: sharedRetention(catalog, name)}
	s.sizeReport = sizeReport{new(uint64), new(uint64), new(uint64)}
	for _, partition := range catalog.Partitions(name) {
		stream, _ := catalog.Stream(partition)
		size := sizeReport{stream.Offsets, stream.Segments, stream.EstimatedBytes()}
		s.Partitions = append(s.Partitions, listedPartition{partition, keys[partition], reportRetention(catalog, partition), size})
		s.sizeReport = sizeReport{sum(s.Offsets, size.Offsets), sum(s.Segments, size.Segments), sum(s.EstimatedBytes, size.EstimatedBytes)}
	}
	return s
}

func sum(a, b *uint64) *uint64 {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

func readerNames(readers []streams.ReaderRef) (names []string) {
	for _, reader := range readers {
		names = append(names, reader.Name)
	}
	return names
}

// withShortened marks the names that are known only in part. The result is never nil.
func withShortened(whole, shortened []string) []string {
	names := append([]string{}, whole...)
	for _, name := range shortened {
		names = append(names, name+"…")
	}
	slices.Sort(names)
	return names
}

func listTable(listed []listedStream) string {
	t := newTable("STREAM", "PARTITIONS", "RETENTION", "OFFSETS", "SIZE", "READERS", "PRODUCERS")
	for _, s := range listed {
		partitions, retention, size := "-", "varies", "-"
		if s.SuperStream {
			partitions = fmt.Sprint(len(s.Partitions))
		}
		if s.Retention != nil {
			retention = s.Retention.String()
		}
		if slices.ContainsFunc(s.Partitions, func(p listedPartition) bool { return p.Retention == nil }) {
			retention = "-"
		} else if s.Segments != nil {
			var full uint64
			for _, p := range s.Partitions {
				full += max(*p.Segments, 1) * p.Retention.SegmentBytes
			}
			size = "< " + notation.FormatSize(int64(full))
		}
		t.add(s.Stream, partitions, retention, s.Offsets, size, namesCell(s.Readers), namesCell(s.Producers))
	}
	return t.String()
}

func namesCell(names []string) string {
	const most = 5
	switch {
	case names == nil:
		return "?"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ","), len(names)-most+1)
	}
	return cmp.Or(strings.Join(names, ","), "-")
}
