package cluster_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// The broker gives partition 3 to the second of two members, and to the first of
// three. If the third joins while the first is stepping down, RabbitMQ 4.2 elects
// the first again without telling it. Members that start together, or reconnect
// after a node's death, run into that.
func TestAMemberElectedAgainWhileSteppingDownIsNotStranded(t *testing.T) {
	t.Parallel()
	url := testbroker.New(t, testbroker.Options{}).NativeURL()
	client := dial(t, url)
	super := declare(t, client, streams.StreamConfig{Partitions: 4})
	partition := transport.PartitionName(super, 3)
	producer := newProducer(t, client, partition, streams.ProducerConfig{})

	steppingDown, joined := make(chan struct{}), make(chan struct{})
	proceed := sync.OnceFunc(func() { close(joined) })
	defer proceed()
	hold := sync.OnceFunc(func() { close(steppingDown); <-joined })
	config := streams.ReaderConfig{
		Name: "group", SingleActive: true, Partitions: []string{partition}, Store: &offsets.Memory{},
		OnActive: func(_ string, active bool) {
			if !active {
				hold()
			}
		},
	}
	t.Cleanup(func() { require.NoError(t, client.Delete(within(t), sidename.For("group", super, config.Name))) })
	first := follow(t, client, super, config)
	publish(t, producer, "before")
	require.Equal(t, "before", first.next(t))

	// The others join below the reader, where a return means that they are in.
	join := func() transport.Member {
		member, err := dial(t, url).Transport().(transport.Elector).Join(within(t),
			transport.MemberConfig{Stream: partition, SuperStream: super, Group: config.Name, Owner: "other"})
		require.NoError(t, err)
		return member
	}
	second := join()
	defer second.Close()
	select {
	case <-steppingDown:
	case <-within(t).Done():
		t.Fatal("the first member was not asked to step down")
	}
	third := join()
	defer third.Close()
	proceed()

	// Any of the three may end up with the partition, but one must.
	ctx := within(t)
	elected := make(chan struct{}, 2)
	for _, other := range []transport.Member{second, third} {
		go func() {
			if _, err := other.Await(ctx); err == nil {
				elected <- struct{}{}
			}
		}()
	}
	publish(t, producer, "after")
	select {
	case body := <-first.bodies:
		require.Equal(t, "after", body)
	case <-elected:
	case <-ctx.Done():
		t.Fatal("no member was given the partition")
	}
}
