package transporttest

import (
	"context"
	"strings"
	"time"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

type declareTests struct{}

const week = 7 * 24 * time.Hour

func (f *fixture) exists(name string) bool {
	f.t.Helper()
	exists, err := f.client.Exists(f.ctx, name)
	f.NoError(err)
	return exists
}

func placed() streams.StreamConfig {
	return streams.StreamConfig{Replicas: 1, LeaderLocator: "client-local", FilterBytes: 32}
}

func (declareTests) AgainKeepsMessages(f *fixture) {
	f.declareTwice(streams.StreamConfig{MaxAge: week, MaxBytes: 5 << 30, SegmentBytes: 100 << 20})
}

func (declareTests) Placement(f *fixture) {
	if f.supports(Placement) {
		f.declareTwice(placed())
	}
}

func (f *fixture) declareTwice(config streams.StreamConfig) {
	stream := f.declare(config)
	f.publish(stream, numbered(0, 3)...)
	f.NoError(f.another().client.Declare(f.ctx, stream, config))
	f.Equal(numbers(0, 3), bodies(f.stored(stream)))
}

func (declareTests) Conflicts(f *fixture) {
	config := streams.StreamConfig{MaxAge: 61 * time.Second, MaxBytes: 1 << 30, SegmentBytes: 1 << 20}
	stream := f.declare(config)
	for _, other := range []streams.StreamConfig{
		{},
		{MaxAge: 62 * time.Second, MaxBytes: 1 << 30, SegmentBytes: 1 << 20},
		{MaxAge: 61 * time.Second, MaxBytes: 2 << 30, SegmentBytes: 1 << 20},
		{MaxAge: 61 * time.Second, MaxBytes: 1 << 30},
		{MaxAge: 61 * time.Second, MaxBytes: 1 << 30, SegmentBytes: 1 << 20, Partitions: 2},
	} {
		f.ErrorIs(f.client.Declare(f.ctx, stream, other), streams.ErrConflict, "%+v", other)
	}
	f.NoError(f.client.Declare(f.ctx, stream, config), "a conflict must not harm the client")
}

func (declareTests) AcceptsOtherSpellings(f *fixture) {
	for _, d := range []transport.Declaration{
		{MaxAge: "7D"},
		{MaxAge: "604800s", LeaderLocator: "least-leaders"},
		{MaxAge: "168h", LeaderLocator: "balanced"},
	} {
		d.Name = f.name()
		f.NoError(f.transport.Declare(f.ctx, d))
		f.NoError(f.client.Declare(f.ctx, d.Name, streams.StreamConfig{MaxAge: week}), "%+v", d)
	}
}

func (declareTests) BackendComparesAsText(f *fixture) {
	d := transport.Declaration{Name: f.name(), MaxAge: "7D"}
	f.NoError(f.transport.Declare(f.ctx, d))
	f.NoError(f.transport.Declare(f.ctx, d))
	d.MaxAge = "604800s"
	if err := f.transport.Declare(f.ctx, d); f.lacks(Spellings) {
		f.NoError(err)
	} else {
		f.ErrorIs(err, transport.ErrConflict)
	}
}

func (declareTests) FromSeveralClientsAtOnce(f *fixture) {
	name := f.name()
	var results []func() error
	for _, client := range []*streams.Client{f.client, f.another().client, f.another().client} {
		results = append(results, f.start(func() error { return client.Declare(f.ctx, name, streams.StreamConfig{MaxAge: week}) }))
	}
	for _, result := range results {
		f.NoError(result())
	}
	f.publish(name, text("a"))
}

func (declareTests) RefusesInvalidSettings(f *fixture) {
	name := f.name()
	for _, config := range []streams.StreamConfig{
		{MaxAge: -time.Second}, {MaxAge: 1500 * time.Millisecond}, {MaxBytes: -1}, {SegmentBytes: -1}, {SegmentBytes: 3_000_000_001},
		{Partitions: -1}, {Replicas: -1}, {LeaderLocator: "nearest"}, {FilterBytes: 15}, {FilterBytes: 256},
	} {
		f.ErrorIs(f.client.Declare(f.ctx, name, config), streams.ErrInvalidConfig, "%+v", config)
	}
	f.False(f.exists(name))
	for _, name := range []string{"", "amq.events", strings.Repeat("n", 256), "nul\x00", "\xff"} {
		f.ErrorIs(f.client.Declare(f.ctx, name, streams.StreamConfig{}), streams.ErrInvalidConfig, "%q", name)
	}
}

func (declareTests) WarnsOfGrowth(f *fixture) {
	f.declare(streams.StreamConfig{MaxBytes: 1 << 30, SegmentBytes: 1 << 20})
	f.NotContains(strings.Join(f.log.list(), ""), "limit")
	f.declare(streams.StreamConfig{})
	f.Contains(strings.Join(f.log.list(), ""), "no retention limit")
	f.declare(streams.StreamConfig{MaxBytes: 1 << 20})
	f.Contains(strings.Join(f.log.list(), ""), "larger than its size limit")

	f.declare(streams.StreamConfig{MaxAge: 24 * time.Hour})
	f.declare(streams.StreamConfig{MaxAge: 10 * time.Second, SegmentBytes: 1 << 20})
	f.NotContains(strings.Join(f.log.list(), ""), "nothing expires")
	f.declare(streams.StreamConfig{MaxAge: 10 * time.Second})
	f.Contains(strings.Join(f.log.list(), ""), "nothing expires until a whole segment is written")
}

func (declareTests) OddName(f *fixture) {
	name := f.name() + " ü/%2f#*"
	f.toDelete[name] = true
	f.NoError(f.client.Declare(f.ctx, name, streams.StreamConfig{}))
	f.publish(name, text("a"))
	got := f.read(name, whole(streams.ReaderConfig{Name: "rëader/1"}))
	f.Equal([]string{"a"}, bodies(got))
	f.Equal(name, got[0].Stream)
}

func (declareTests) ExistsAndDelete(f *fixture) {
	stream := f.stream(text("old"))
	f.True(f.exists(stream))
	partitions, err := f.transport.Partitions(f.ctx, stream)
	f.NoError(err)
	f.Equal([]string{stream}, partitions)

	f.NoError(f.client.Delete(f.ctx, stream))
	f.False(f.exists(stream))
	f.ErrorIs(f.client.Delete(f.ctx, stream), streams.ErrStreamNotFound)

	f.NoError(f.client.Declare(f.ctx, stream, streams.StreamConfig{MaxAge: week}))
	f.publish(stream, text("new"))
	f.Equal([]string{"new"}, bodies(f.stored(stream)))
}

// callsOn makes every call that needs a stream, and returns the errors by name.
func (f *fixture) callsOn(ctx context.Context, stream string) map[string]error {
	errs := map[string]error{}
	_, errs["Partitions"] = f.transport.Partitions(ctx, stream)
	_, errs["End"] = f.transport.End(ctx, stream)
	_, _, errs["Resolve"] = f.transport.Resolve(ctx, stream, transport.Position{Kind: transport.AtFirst})
	_, errs["OpenPublisher"] = f.transport.OpenPublisher(ctx, transport.PublisherConfig{Stream: stream})
	_, errs["Subscribe"] = f.transport.Subscribe(ctx, transport.SubscriptionConfig{Stream: stream})
	_, errs["NewProducer"] = f.client.NewProducer(ctx, stream, streams.ProducerConfig{})
	_, errs["NewReader"] = f.client.NewReader(ctx, stream, streams.ReaderConfig{})
	_, errs["Extents"] = f.client.Extents(ctx, stream)
	_, errs["Checkpoints"] = f.client.Checkpoints(ctx, streams.ReaderRef{Stream: stream, Name: "reader"})
	errs["Delete"] = f.transport.Delete(ctx, stream)
	return errs
}

func (declareTests) MissingStream(f *fixture) {
	name := f.name()
	for call, err := range f.callsOn(f.ctx, name) {
		f.ErrorIs(err, streams.ErrStreamNotFound, call)
	}
	f.False(f.exists(name), "nothing may declare it on the way")
}
