package transporttest

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// bundleTests rely on one call of Publish making one bundle, if its messages fit.
type bundleTests struct{}

const bundleHeader = "x-runnel-bundle"

func bundling() streams.ProducerConfig { return streams.ProducerConfig{Bundle: true} }

func codecs() []streams.Compression {
	return []streams.Compression{streams.NoCompression, streams.Gzip, streams.Snappy, streams.LZ4, streams.Zstd}
}

// bundled returns a stream with bundles of these sizes, numbered from 0.
func (f *fixture) bundled(sizes ...int) string {
	f.t.Helper()
	stream, sent := f.stream(), 0
	producer := f.producer(stream, bundling())
	for _, size := range sizes {
		f.NoError(producer.Publish(f.ctx, numbered(sent, sent+size)...))
		sent += size
	}
	f.NoError(producer.Close())
	return stream
}

// raw returns the messages of a stream as the backend sees them.
func (f *fixture) raw(stream string) []*transport.Message {
	f.t.Helper()
	return f.receive(f.subscribe(fromFirst(stream)), int(f.extent(stream).Next))
}

// place is where a message lies.
type place struct {
	offset uint64
	index  int
}

func placesOf(messages []*streams.Message) (places []place) {
	for _, m := range messages {
		places = append(places, place{m.Offset, m.Index})
	}
	return places
}

// mixed returns a stream of every kind of message, with bundles between the parts of a
// split one, and the bodies in the order of delivery.
func (f *fixture) mixed() (stream string, want []string) {
	f.t.Helper()
	stream, split := f.bundled(3), parts("abc")
	f.lay(stream, text("3"), split[0])
	f.publishWith(stream, streams.ProducerConfig{Bundle: true, Compression: streams.Zstd, Deduplicate: true}, numbered(4, 8)...)
	f.publishWith(stream, streams.ProducerConfig{Pack: true}, numbered(8, 10)...)
	f.lay(stream, split[1:]...)
	f.publishWith(stream, bundling(), numbered(10, 13)...)
	return stream, slices.Concat(numbers(0, 10), []string{"abc"}, numbers(10, 13))
}

func (bundleTests) MessagesShareAnOffset(f *fixture) {
	stream, want := f.mixed()
	got := f.stored(stream)
	f.Equal(want, bodies(got))
	f.Equal([]place{{0, 0}, {0, 1}, {0, 2}, {1, 0}, {3, 0}, {3, 1}, {3, 2}, {3, 3}, {4, 0}, {5, 0}, {7, 0}, {8, 0}, {8, 1}, {8, 2}}, placesOf(got))
	f.Equal(numbers(4, 8), f.between(stream, streams.Offset(3), streams.Offset(3)), "an offset stands for its whole bundle")
}

func (bundleTests) EveryFieldSurvivesEveryCodec(f *fixture) {
	stream := f.stream()
	var sent []streams.Message
	for _, codec := range codecs() {
		var twice []streams.Message // so that each has a neighbour with its Filter
		for _, m := range samples() {
			twice = append(twice, m, m)
		}
		f.publishWith(stream, streams.ProducerConfig{Bundle: true, Compression: codec}, twice...)
		sent = append(sent, twice...)
	}
	got := f.stored(stream)
	f.Len(got, len(sent))
	for i, m := range got {
		sent[i].Stream, sent[i].Offset, sent[i].Index = stream, m.Offset, m.Index
		f.Equal(&sent[i], m)
	}
	used := map[streams.Compression]bool{}
	for _, m := range f.raw(stream) {
		if m.Headers[bundleHeader] != nil {
			used[streams.Compression(m.Body[0]>>4&7)] = true
		}
	}
	f.Len(used, len(codecs()))
}

func (bundleTests) LoneMessageIsPlain(f *fixture) {
	stream, want := f.stream(), fullMessage()
	producer := f.producer(stream, streams.ProducerConfig{Bundle: true, Compression: streams.Zstd})
	for range 2 {
		f.NoError(producer.Publish(f.ctx, want))
	}
	want.Stream = stream
	for offset, m := range f.raw(stream) {
		want.Offset = uint64(offset)
		f.Equal(&want, m)
	}
}

func (bundleTests) WithSplit(f *fixture) {
	stream, sent := f.stream(), numbered(0, 7)
	sent[3].Body = noise(1, streams.MaxBodyBytes+1)
	f.publishWith(stream, streams.ProducerConfig{Bundle: true, Split: true, Deduplicate: true, Compression: streams.LZ4}, sent...)
	got := f.stored(stream)
	f.Equal([]place{{0, 0}, {0, 1}, {0, 2}, {2, 0}, {3, 0}, {3, 1}, {3, 2}}, placesOf(got))
	for i, m := range got {
		f.True(bytes.Equal(sent[i].Body, m.Body), "message %d changed", i)
		f.EqualValues(i+1, m.Sequence)
	}
}

func (bundleTests) UnopenableIsDeliveredWhole(f *fixture) {
	sound := f.raw(f.bundled(3))[0].Body
	claims := func(version any, body []byte) transport.Message {
		return transport.Message{Body: body, Headers: map[string]any{bundleHeader: version}}
	}
	odd := []transport.Message{claims("v1", sound[:len(sound)-1]), claims("v1", []byte("text")), claims("v2", sound), claims(int64(1), sound)}
	stream := f.lay(f.stream(), append(slices.Clone(odd), transport.Message{Body: sound}, claims("v1", sound))...)
	got := f.read(stream, whole(named()))
	f.Len(got, len(odd)+1+3)
	for i, want := range odd {
		want.Stream, want.Offset, want.Partial = stream, uint64(i), true
		f.Equal(&want, got[i])
	}
	f.Equal(&streams.Message{Stream: stream, Offset: 4, Body: sound}, got[4], "without the header it is not a bundle")
	f.Equal(len(odd), strings.Count(strings.Join(f.log.list(), ""), "cannot open a bundle"))
	f.Empty(f.resume(stream))
	f.Len(f.between(stream, streams.Tail(6), streams.End()), 6)
}

func (bundleTests) TailCountsMessages(f *fixture) {
	stream, want := f.mixed()
	for n := range len(want) + 2 {
		f.Equal(want[max(len(want)-n, 0):], f.between(stream, streams.Tail(n), streams.End()), "the last %d", n)
	}
	for _, n := range []int{1, 3, 8} {
		f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), streams.Tail(n)))
		f.Equal(want[len(want)-n:], f.resume(stream), "a checkpoint before the last %d", n)
	}

	stream = f.bundled(slices.Repeat([]int{3}, 40)...) // more than the search begins with
	config := named()
	config.From, config.ManualCommit = streams.Tail(100), true
	f.NoError(f.reader(stream, config).Close())
	f.Equal(numbers(20, 120), f.resume(stream))
}

func (bundleTests) ReusedBuffersAndBatches(f *fixture) {
	const count = 3002
	stream, config := f.bundled(1500, 1, 700, 1, 800), whole(streams.ReaderConfig{ReuseBuffers: true})
	var got []*streams.Message
	for m, err := range f.reader(stream, config).Messages(f.ctx) {
		f.NoError(err)
		f.Empty(m.Key, "a reused message must be cleared")
		got, m.Key = append(got, m.Clone()), "changed by the handler"
	}
	f.Equal(numbers(0, count), bodies(got))
	f.Equal(numbers(0, count), bodies(f.stored(stream)), "messages that are kept stay as they are")

	for limits, size := range map[streams.BatchConfig]int{{MaxMessages: 7, MaxWait: time.Hour}: 7, {MaxWait: time.Hour}: 1000} {
		batches, err := f.runBatches(f.reader(stream, config), limits)
		f.NoError(err)
		f.Equal(slices.Collect(slices.Chunk(numbers(0, count), size)), batches)
	}
}

func (bundleTests) CaughtUpAfterTheLastMessage(f *fixture) {
	stream, gate := f.bundled(5, 600), f.gateAt(bodyIs("604"))
	run := f.follow(f.reader(stream, named()), gate.hold)
	f.await(gate.reached, "all but one are handled")
	f.ErrorIs(run.WaitCaughtUp(f.briefly()), context.DeadlineExceeded)
	f.Equal([]streams.PartitionStats{{Stream: stream, Active: true, Position: 1, InFlight: 1, Lag: 1}}, run.Stats(f.ctx).Partitions)
	gate.open()
	f.NoError(run.WaitCaughtUp(f.ctx))
	f.Equal(numbers(0, 605), run.bodies())
}

func (bundleTests) ParkingAndHooksCountMessages(f *fixture) {
	var published, settled, handled, parked atomic.Int64
	f = f.another(streams.WithHooks(streams.Hooks{
		Published: func(s streams.Sending) { published.Add(int64(s.Messages)) },
		Settled:   func(r streams.Result) { settled.Add(int64(r.Messages)) },
		Handled:   func(t streams.Tally) { handled.Add(int64(t.Handled)); parked.Add(int64(t.Parked)) },
	}))
	stream := f.bundled(4, 6)
	f.Equal([]int64{10, 10}, []int64{published.Load(), settled.Load()})

	park := func(stream string) *streams.Message {
		f.toDelete[stream+".parked"] = true
		f.NoError(f.follow(f.reader(stream, whole(streams.ReaderConfig{})), failAt("6", streams.Park(errHandler))).result())
		copies := f.another().raw(stream + ".parked")
		f.Len(copies, 1)
		f.Equal("6", string(copies[0].Body))
		return copies[0]
	}
	first := park(stream)
	f.Equal([]int64{10, 1}, []int64{handled.Load(), parked.Load()})
	f.Equal([]any{int64(1), int64(2)}, []any{first.Headers[streams.SourceOffsetHeader], first.Headers[streams.SourceIndexHeader]})
	f.NotContains(park(stream+".parked").Headers, streams.SourceIndexHeader, "parked again, it comes from no bundle")
}

func (bundleTests) FiltersLoseNothing(f *fixture) {
	stream := f.stream()
	f.publishWith(stream, bundling(), labelled(0, "red", "red", "", "", "blue", "red", "blue", "blue", "red", "red", "red", "")...)
	all := whole(streams.ReaderConfig{})
	f.Equal([]string{"0", "1", "5", "8", "9", "10"}, bodies(f.read(stream, only(all, "red"))))
	all.MatchUnfiltered = true
	f.Equal([]string{"2", "3", "4", "6", "7", "11"}, bodies(f.read(stream, only(all, "blue"))))
	f.Equal([]string{"1", "5", "8", "9", "10"}, bodies(f.read(stream, only(streams.ReaderConfig{From: streams.Tail(5), Until: streams.End()}, "red"))))
	f.stopAt(stream, only(named(), "red"), 5)
	f.Equal([]string{"9", "10"}, bodies(f.read(stream, only(whole(named()), "red"))))
}

// A backend need not skip, but it must skip bundles wherever it skips plain messages.
func (bundleTests) BrokerSkipsOtherFilters(f *fixture) {
	firstSent := func(config streams.ProducerConfig) string {
		stream := f.stream()
		f.publishWith(stream, config, labelled(0, "green", "green")...)
		f.publishWith(stream, config, labelled(2, "red", "red")...)
		link := fromFirst(stream)
		link.Filters = []string{"red"}
		return f.receive(f.subscribe(link), 1)[0].Filter
	}
	f.Equal(firstSent(streams.ProducerConfig{}), firstSent(bundling()))
}

func (bundleTests) SuperStream(f *fixture) {
	name, partitions := f.superStream(3)
	f.publishWith(name, bundling(), keyed(1, 301)...)
	for _, partition := range partitions {
		f.LessOrEqual(f.extent(partition).Next, uint64(1))
	}
	reader := f.reader(name, named())
	got := f.take(reader, 151)[:150]
	f.NoError(reader.Close())
	f.holdsKeyed(append(got, f.read(name, whole(named()))...), 1, 301)
}

func (bundleTests) DeduplicateNumbersEachMessage(f *fixture) {
	stream := f.stream()
	for run := range 2 {
		f.publishWith(stream, streams.ProducerConfig{Bundle: true, Deduplicate: true}, numbered(5*run, 5*run+5)...)
	}
	got := f.stored(stream)
	f.Equal(numbers(0, 10), bodies(got))
	for i, m := range got {
		f.EqualValues(i%5+1, m.Sequence)
		f.Equal(got[i/5*5].Producer, m.Producer)
	}
	f.NotEqual(got[0].Producer, got[5].Producer)
}

func (bundleTests) NameWithBundle(f *fixture) {
	f.exactAndExclusive(streams.ProducerConfig{Name: "writer", Bundle: true, Compression: streams.Snappy})
}

func (bundleTests) NameWithPack(f *fixture) {
	f.exactAndExclusive(streams.ProducerConfig{Name: "writer", Pack: true})
}

func (bundleTests) NameWithCompression(f *fixture) {
	if f.supports(Compression) {
		f.exactAndExclusive(streams.ProducerConfig{Name: "writer", Compression: streams.Zstd})
	}
}

// exactAndExclusive has each run group the same messages in another way.
func (f *fixture) exactAndExclusive(config streams.ProducerConfig) {
	stream := f.stream()
	if f.lacks(SingleActive) {
		_, err := f.client.NewProducer(f.ctx, stream, config)
		f.ErrorIs(err, errors.ErrUnsupported)
		return
	}
	f.publishWith(stream, config, sequenced(1, 11)...)
	crashing := f.another()
	f.NoError(crashing.producer(stream, config).Publish(f.ctx, sequenced(5, 21)...))
	_, err := f.client.NewProducer(f.briefly(), stream, config)
	f.ErrorIs(err, context.DeadlineExceeded)
	f.NoError(crashing.transport.Close())

	next := f.producer(stream, config)
	f.EqualValues(20, next.LastSequence())
	f.NoError(next.Publish(f.ctx, append(sequenced(15, 25), sequenced(40, 43)...)...))
	f.Equal(streams.ProducerStats{Confirmed: 7, Skipped: 6}, next.Stats())
	got := f.stored(stream)
	f.Equal(append(numbers(1, 25), numbers(40, 43)...), bodies(got))
	for _, m := range got {
		f.Equal(sequenced(int(m.Sequence), int(m.Sequence)+1)[0].Body, m.Body)
		f.Equal(config.Name, m.Producer)
	}
}

func (bundleTests) NameInASuperStream(f *fixture) {
	if !f.elects() {
		return
	}
	name, _ := f.superStream(3)
	config := streams.ProducerConfig{Name: "writer", Bundle: true}
	f.publishWith(name, config, keyed(1, 56)...)
	f.publishWith(name, config, keyed(1, 101)...)
	got := f.stored(name)
	f.holdsKeyed(got, 1, 101)
	for _, m := range got {
		f.Equal(sequenced(int(m.Sequence), int(m.Sequence)+1)[0].Body, m.Body)
	}
}
