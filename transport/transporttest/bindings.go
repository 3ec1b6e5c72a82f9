package transporttest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/dedup"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

type bindingTests struct{}

func regions() []string { return []string{"emea", "amer", "apac"} }

func routedByKey() streams.ProducerConfig { return streams.ProducerConfig{Route: streams.RouteByKey} }

// withKeys declares a super stream, and returns a client that knows its keys.
func (f *fixture) withKeys(keys ...string) (informed *fixture, name string) {
	f.t.Helper()
	name = f.name()
	var partitions []string
	for _, key := range keys {
		partitions = append(partitions, name+"-"+key)
	}
	return f.declareBound(name, partitions, streams.WithBindingKeys(name, keys...)), name
}

func (f *fixture) declareBound(name string, partitions []string, option streams.Option) *fixture {
	f.t.Helper()
	informed := f.another(option)
	err := informed.client.Declare(f.ctx, name, streams.StreamConfig{MaxAge: time.Hour})
	if _, binds := transport.Find[transport.Binder](f.transport); !binds {
		f.ErrorIs(err, errors.ErrUnsupported)
		f.t.Skip("the backend is no transport.Binder")
	}
	f.NoError(err)
	for _, partition := range partitions {
		f.toDelete[sidename.For("checkpoint", partition, named().Name)] = true
		f.toDelete[sidename.For("sequence", partition, writer().Name)] = true
	}
	f.t.Cleanup(func() { // only a client with the keys can
		ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
		defer cancel()
		err := informed.client.Delete(ctx, name)
		if !errors.Is(err, streams.ErrStreamNotFound) {
			f.NoError(err)
		}
	})
	return informed
}

// listsBindings tells the backends that can check a caller's keys in full.
func (f *fixture) listsBindings() bool {
	_, checksNames := transport.Find[transport.PartitionChecker](f.transport)
	return !checksNames
}

func (f *fixture) warnings(text string) (count int) {
	for _, line := range f.log.list() {
		if strings.Contains(line, "level=WARN") && strings.Contains(line, text) {
			count++
		}
	}
	return count
}

// regional is sequenced, with the regions in turn as keys.
func regional(from, to int) []streams.Message {
	messages := sequenced(from, to)
	for i := range messages {
		messages[i].Key = regions()[(from+i)%3]
	}
	return messages
}

func (f *fixture) holdsByKey(name string, got []*streams.Message, count int) {
	f.t.Helper()
	f.Len(got, count)
	for _, m := range got {
		f.Equal(name+"-"+m.Key, m.Stream)
	}
}

func (f *fixture) refusesKey(err error, reason string) {
	f.t.Helper()
	var refused *streams.MessageError
	f.ErrorAs(err, &refused)
	f.ErrorIs(err, streams.ErrInvalidMessage)
	f.Equal("Key", refused.Field)
	f.Contains(refused.Reason, reason)
}

func (bindingTests) EveryCallFindsThePartitions(f *fixture) {
	f, name := f.withKeys(regions()...)
	f.NoError(f.client.Declare(f.ctx, name, streams.StreamConfig{MaxAge: time.Hour, Partitions: 3}))
	f.ErrorIs(f.client.Declare(f.ctx, name, streams.StreamConfig{MaxAge: time.Minute}), streams.ErrConflict)
	f.ErrorIs(f.client.Declare(f.ctx, name, streams.StreamConfig{MaxAge: time.Hour, Partitions: 2}), streams.ErrInvalidConfig)
	f.True(f.exists(name))

	f.publishWith(name, routedByKey(), regional(0, 6)...)
	extents, err := f.client.Extents(f.ctx, name)
	f.NoError(err)
	f.Equal([]streams.Extent{{Stream: name + "-emea", Next: 2}, {Stream: name + "-amer", Next: 2}, {Stream: name + "-apac", Next: 2}}, extents)
	f.holdsByKey(name, f.read(name, whole(named())), 6)
	f.holdsByKey(name, f.read(name, whole(streams.ReaderConfig{Partitions: []string{name + "-apac"}})), 2)

	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(name), streams.First()))
	places, err := f.client.Checkpoints(f.ctx, refTo(name))
	f.NoError(err)
	f.Len(places, 3)
	for _, place := range places {
		f.NotNil(place.Checkpoint)
		f.NotZero(place.Lag)
	}

	f.NoError(f.client.Delete(f.ctx, name))
	f.False(f.exists(name))
	f.ErrorIs(f.client.Delete(f.ctx, name), streams.ErrStreamNotFound)
	f.NoError(f.client.DeleteCheckpoint(f.ctx, refTo(name)))
	for _, key := range regions() {
		f.False(f.exists(name+"-"+key), key)
		f.False(f.exists(sidename.For("checkpoint", name+"-"+key, named().Name)), key)
	}
	f.Zero(f.warnings("super stream"))
}

func (bindingTests) Group(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	f, name := f.withKeys(regions()...)
	f.publishWith(name, routedByKey(), regional(0, 6)...)
	config := whole(named())
	config.SingleActive = true
	f.holdsByKey(name, f.read(name, config), 6)
}

func (bindingTests) NamedProducer(f *fixture) {
	f, name := f.withKeys(regions()...)
	config := writer()
	config.Route = streams.RouteByKey
	f.publishWith(name, config, regional(1, 7)...)
	last, err := dedup.LastSequence(f.ctx, f.client.Transport(), name, config.Name)
	f.NoError(err)
	f.EqualValues(4, last)
	f.publishWith(name, config, regional(1, 10)...)
	f.holdsByKey(name, f.stored(name), 9)
}

func (bindingTests) UnboundKeyQueuesNothing(f *fixture) {
	f, name := f.withKeys(regions()...)
	producer := f.producer(name, routedByKey())
	f.refusesKey(producer.Send(f.ctx, streams.Message{Key: "mars"}), `"mars" has no binding`)
	f.refusesKey(producer.Send(f.ctx, streams.Message{}), "is empty")
	err := producer.Publish(f.ctx, append(regional(0, 3), streams.Message{Key: "AMER"})...)
	f.refusesKey(err, `"AMER" has no binding`)
	f.ErrorContains(err, "index 3")
	f.Zero(producer.Stats())
	f.NoError(producer.Publish(f.ctx, regional(0, 3)...))
	f.holdsByKey(name, f.stored(name), 3)
}

func (bindingTests) KeysOfNumberedPartitionsNeedNoNaming(f *fixture) {
	name, _ := f.superStream(1)
	producer := f.producer(name, routedByKey())
	f.refusesKey(producer.Send(f.ctx, streams.Message{Key: "1"}), "has no binding")
	f.NoError(producer.Publish(f.ctx, streams.Message{Key: "0"}))
	f.publish(name, streams.Message{Key: "0"})
	f.holdsByKey(name, f.stored(name), 2)
	f.Zero(f.warnings("super stream"))
}

func (bindingTests) KeyBoundTwiceIsRefused(f *fixture) {
	name := f.name()
	partitions := []string{name + ".a", name + ".b", name + ".c"}
	option := streams.WithBindings(name, streams.Binding{Key: "both", Partition: partitions[0]},
		streams.Binding{Key: "both", Partition: partitions[1]}, streams.Binding{Key: "one", Partition: partitions[2]})
	if f.lacks(PartitionNames) {
		f.ErrorIs(f.another(option).client.Declare(f.ctx, name, streams.StreamConfig{}), errors.ErrUnsupported)
		return
	}
	clients := []*fixture{f.declareBound(name, partitions, option)}
	if f.listsBindings() {
		clients = append(clients, f)
	}
	for _, f := range clients {
		producer := f.producer(name, routedByKey())
		f.refusesKey(producer.Send(f.ctx, streams.Message{Key: "both"}), "several partitions")
		f.refusesKey(producer.Send(f.ctx, streams.Message{Key: "none"}), "has no binding")
		f.NoError(producer.Publish(f.ctx, streams.Message{Key: "one"}))
	}
	f.Len(f.stored(partitions[2]), len(clients))
}

func (bindingTests) NumberedPartitionsWithOtherKeys(f *fixture) {
	if f.lacks(PartitionNames) {
		return
	}
	name := f.name()
	partitions := []string{name + "-0", name + "-1"}
	clients := []*fixture{f.declareBound(name, partitions, streams.WithBindings(name,
		streams.Binding{Key: "amer", Partition: partitions[0]}, streams.Binding{Key: "emea", Partition: partitions[1]}))}
	if f.listsBindings() {
		clients = append(clients, f)
	}
	for i, f := range clients {
		producer := f.producer(name, routedByKey())
		f.refusesKey(producer.Send(f.ctx, streams.Message{Key: "1"}), "has no binding")
		f.NoError(producer.Publish(f.ctx, streams.Message{Key: "emea"}))
		f.producer(name, streams.ProducerConfig{})
		f.Equal(i+1, f.warnings("by hash"))
	}
	f.Len(f.stored(partitions[1]), len(clients))
}

func (bindingTests) HashingWarnsUnlessAskedFor(f *fixture) {
	f, name := f.withKeys("2", "1", "0")
	// A hash counts the partitions in their declared order.
	messages := []streams.Message{{Key: "hello"}, {Key: "brave"}}
	f.publishWith(name, streams.ProducerConfig{Route: streams.RouteByHash}, messages...)
	f.Zero(f.warnings("by hash"))
	f.publish(name, messages...)
	f.Equal(1, f.warnings("by hash"))
	got := f.stored(name)
	f.Len(got, 4)
	for _, m := range got {
		f.Equal(name+"-"+[]string{"2", "1", "0"}[map[string]uint32{"hello": 1321743225, "brave": 3825276426}[m.Key]%3], m.Stream)
	}
}

func (bindingTests) WithoutTheKeys(f *fixture) {
	informed, name := f.withKeys(regions()...)
	producer, err := f.client.NewProducer(f.ctx, name, routedByKey())
	if !f.listsBindings() {
		f.ErrorIs(err, streams.ErrStreamNotFound)
		f.ErrorContains(err, "WithBindingKeys")
		f.False(f.exists(name))
		f.Equal(1, f.warnings("only when given the binding keys"))
		return
	}
	f.NoError(err)
	f.refusesKey(producer.Send(f.ctx, streams.Message{Key: "mars"}), "has no binding")
	f.NoError(producer.Publish(f.ctx, regional(0, 3)...))
	f.holdsByKey(name, informed.stored(name), 3)
	f.producer(name, streams.ProducerConfig{})
	f.Equal(1, f.warnings("by hash"))
}

func (bindingTests) KeysThatLookNumberedWarn(f *fixture) {
	const warning = "over AMQP a client would miss"
	_, name := f.withKeys("0", "1", "other")
	f.Equal(1, f.warnings(warning), "from Declare")
	f.True(f.exists(name))
	f.True(f.exists(name))
	if f.listsBindings() {
		f.Equal(2, f.warnings(warning))
	}
}

func (bindingTests) WrongKeysAreAConflict(f *fixture) {
	informed, name := f.withKeys(regions()...)
	plain := f.stream()
	wrong := map[string][][]string{name: {{"emea", "amer", "apc"}, {"x"}, append(regions(), "more")}, plain: {regions()}}
	if f.listsBindings() {
		wrong[name] = append(wrong[name], regions()[:2], slices.Sorted(slices.Values(regions())))
	}
	for stream, lists := range wrong {
		for _, keys := range lists {
			client := f.another(streams.WithBindingKeys(stream, keys...)).client
			_, err := client.NewProducer(f.ctx, stream, routedByKey())
			f.ErrorIs(err, streams.ErrConflict, "%q", keys)
			_, err = client.NewReader(f.ctx, stream, streams.ReaderConfig{})
			f.ErrorIs(err, streams.ErrConflict, "%q", keys)
			f.ErrorIs(client.Delete(f.ctx, stream), streams.ErrConflict, "%q", keys)
		}
	}
	f.ErrorIs(f.another(streams.WithBindingKeys(name, "x")).client.Declare(f.ctx, name, streams.StreamConfig{MaxAge: time.Hour}), streams.ErrConflict)
	f.False(f.exists(name + "-x"))
	f.True(informed.exists(name))
	f.True(f.exists(plain))

	_, err := f.client.NewProducer(f.ctx, plain, routedByKey())
	f.ErrorIs(err, streams.ErrInvalidConfig)
	f.ErrorIs(f.another(streams.WithBindingKeys(name, "a", "a")).client.Delete(f.ctx, name), streams.ErrInvalidConfig)
}

func (bindingTests) DeclaredBySeveralAtOnce(f *fixture) {
	name := f.name()
	option := streams.WithBindingKeys(name, regions()...)
	var results []func() error
	for range 2 {
		client := f.another(option).client
		results = append(results, f.start(func() error { return client.Declare(f.ctx, name, streams.StreamConfig{MaxAge: time.Hour}) }))
	}
	informed := f.declareBound(name, nil, option)
	for _, result := range results {
		f.NoError(result())
	}
	f.True(informed.exists(name))
}
