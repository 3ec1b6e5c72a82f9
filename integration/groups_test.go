package integration_test

import (
	"bufio"
	"context"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp10 "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	official "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/released"
	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// stillTime outlasts a native member's wait for its successor, and a roll call.
const stillTime = 5 * time.Second

// groupWatch records the roles and the work of a group's members.
type groupWatch struct {
	t          *testing.T
	stream     string
	partitions int

	mu        sync.Mutex
	held      map[string]map[string]bool // by member, then partition
	changedAt time.Time
	handled   []string
}

func watchGroup(t *testing.T, partitions int) *groupWatch {
	return &groupWatch{t: t, stream: newStream(t, streams.StreamConfig{Partitions: partitions}), partitions: partitions, held: map[string]map[string]bool{}}
}

func (g *groupWatch) note(member, partition string, active bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held[member] == nil {
		g.held[member] = map[string]bool{}
	}
	if active {
		g.held[member][partition] = true
	} else {
		delete(g.held[member], partition)
	}
	g.changedAt = time.Now()
}

func (g *groupWatch) handle(body string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handled = append(g.handled, body)
}

func (g *groupWatch) join(member string, client *streams.Client) (stop func()) {
	return g.joinOn(g.stream, member, client)
}

func (g *groupWatch) holds(member, partition string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held[member][partition]
}

func (g *groupWatch) joinOn(stream, member string, client *streams.Client) (stop func()) {
	reader := newReader(g.t, client, stream, streams.ReaderConfig{
		Name: worker, SingleActive: true, From: streams.First(),
		OnActive: func(partition string, active bool) { g.note(member, partition, active) },
	})
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(g.t, reader.Run(context.Background(), func(_ context.Context, m *streams.Message) error {
			g.handle(string(m.Body))
			return nil
		}))
	})
	stop = sync.OnceFunc(func() {
		assert.NoError(g.t, reader.Close())
		running.Wait()
	})
	g.t.Cleanup(stop)
	return stop
}

// await waits until each partition has one member, the shares are as wanted, and
// nothing has moved for a time.
func (g *groupWatch) await(still time.Duration, wanted func(shares []int) bool, members ...string) {
	g.t.Helper()
	began := time.Now()
	require.EventuallyWithT(g.t, func(t *assert.CollectT) {
		g.mu.Lock()
		defer g.mu.Unlock()
		var (
			shares []int
			held   []string
		)
		for _, member := range members {
			shares, held = append(shares, len(g.held[member])), slices.AppendSeq(held, maps.Keys(g.held[member]))
		}
		require.Len(t, held, g.partitions)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(held))), g.partitions)
		require.True(t, wanted(shares), "the shares are %v", shares)
		require.GreaterOrEqual(t, min(time.Since(g.changedAt), time.Since(began)), still)
		g.t.Logf("%v hold %v after %v", members, shares, g.changedAt.Sub(began).Round(time.Millisecond))
	}, patience, 20*time.Millisecond)
}

func even(shares []int) bool { return slices.Max(shares)-slices.Min(shares) <= 1 }

func anyShares([]int) bool { return true }

// keepPublishing publishes until the result is called, which checks that the group
// has handled each message once.
func (g *groupWatch) keepPublishing() (finish func()) {
	producer := newProducer(g.t, connect(g.t, native), g.stream, streams.ProducerConfig{})
	ctx, stop := context.WithCancel(g.t.Context())
	var (
		publishing sync.WaitGroup
		sent       int
	)
	g.t.Cleanup(publishing.Wait)
	publishing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			sent++
			assert.NoError(g.t, producer.Publish(context.Background(), streams.Message{Key: strconv.Itoa(sent), Body: []byte(strconv.Itoa(sent))}))
		}
	})
	return func() {
		stop()
		publishing.Wait()
		want := slices.Sorted(slices.Values(numbers(1, sent)))
		require.EventuallyWithT(g.t, func(t *assert.CollectT) {
			g.mu.Lock()
			defer g.mu.Unlock()
			assert.Equal(t, want, slices.Sorted(slices.Values(g.handled)))
		}, patience, 20*time.Millisecond)
	}
}

func TestAGroupEvensOutAfterReconnectsAndADeath(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		g, broker := watchGroup(t, 6), shared.get(t)
		members := []string{"a", "b", "c"}
		var proxies []*faultproxy.Proxy
		for _, member := range members {
			proxy := faultproxy.New(t, p.address(broker))
			proxies = append(proxies, proxy)
			g.join(member, dial(t, proxy.URL(p.url(broker))))
		}
		g.await(0, even, members...)

		for _, proxy := range proxies {
			proxy.Cut()
		}
		g.await(stillTime, even, members...)

		proxies[0].Refuse()
		proxies[0].Cut()
		g.await(0, even, members[1:]...)
		proxies[0].Resume()
		g.await(0, even, members...)
	})
}

func TestAGroupSharesWithAMemberOfTheOfficialClient(t *testing.T) {
	t.Parallel()
	g := watchGroup(t, 6)
	g.join("first", connect(t, native))
	g.await(0, even, "first")

	election := official.NewSingleActiveConsumer(func(partition string, active bool) official.OffsetSpecification {
		g.note("official", partition, active)
		return official.OffsetSpecification{}.Next()
	})
	consumer, err := officialClient(t).NewSuperStreamConsumer(g.stream, func(official.ConsumerContext, *amqp10.Message) {},
		official.NewSuperStreamConsumerOptions().SetConsumerName(worker).SetSingleActiveConsumer(election))
	require.NoError(t, err)
	defer consumer.Close()
	g.await(stillTime, even, "first", "official")

	g.join("second", connect(t, native))
	g.await(stillTime, even, "first", "official", "second")
}

// joinReleased runs a member of the released version until stop.
func (g *groupWatch) joinReleased(member, url string) (stop func()) {
	cmd := exec.Command(released.Command(g.t), "read", g.stream, "--name", worker, "--single-active", "--follow", "--from", "first")
	cmd.Env = append(os.Environ(), "RUNNEL_URL="+url)
	bodies, err := cmd.StdoutPipe()
	require.NoError(g.t, err)
	notes, err := cmd.StderrPipe()
	require.NoError(g.t, err)
	require.NoError(g.t, cmd.Start())
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(bodies); lines.Scan(); {
			g.handle(lines.Text())
		}
	})
	reading.Go(func() {
		for lines := bufio.NewScanner(notes); lines.Scan(); {
			if before, partition, found := strings.Cut(lines.Text(), "active on "); found {
				g.note(member, strings.Trim(partition, `"`), !strings.Contains(before, "no longer"))
			}
		}
	})
	stop = sync.OnceFunc(func() {
		assert.NoError(g.t, cmd.Process.Signal(os.Interrupt))
		reading.Wait()
		assert.NoError(g.t, cmd.Wait())
	})
	g.t.Cleanup(stop)
	return stop
}

func TestAGroupWithAReleasedMemberRepeatsNothingAndComesToRest(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		g := watchGroup(t, 6)
		released.Command(t) // which may have to be built
		finish := g.keepPublishing()
		g.join("first", connect(t, p))
		g.await(0, even, "first")
		stopReleased := g.joinReleased("released", p.url(shared.get(t)))
		g.join("second", connect(t, p))
		g.await(stillTime, anyShares, "first", "released", "second")
		stopReleased()
		g.await(0, even, "first", "second")
		finish()
	})
}

func TestOneGroupOnASuperStreamAndOnItsPartition(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		for _, order := range [][]string{{"whole", "part"}, {"part", "whole"}} {
			t.Run(order[0]+" first", func(t *testing.T) {
				t.Parallel()
				g := watchGroup(t, 2)
				partition, admin := transport.PartitionName(g.stream, 1), connect(t, native)
				t.Cleanup(func() { assert.NoError(t, admin.Delete(bounded(t), group.Stream(partition, worker))) })
				streamOf := map[string]string{"whole": g.stream, "part": partition}
				finish := g.keepPublishing()

				stopFirst := g.joinOn(streamOf[order[0]], order[0], connect(t, p))
				eventually(t, "the first member has the partition", func() bool { return g.holds(order[0], partition) })
				joined := make(chan struct{}, 1)
				g.joinOn(streamOf[order[1]], order[1], watchJoins(t, p, partition, joined))
				if p == native && order[1] == "whole" && endpoint.Before(shared.get(t).Version(), 4, 1, 1) {
					// A join would crash this broker, so the member keeps out.
					eventually(t, "the second member has the other partition", func() bool {
						return g.holds("whole", transport.PartitionName(g.stream, 0))
					})
					assert.Never(t, func() bool { return len(joined) > 0 }, 12*time.Second, 100*time.Millisecond)
				} else {
					receive(t, joined)
				}
				g.await(stillTime, anyShares, order...)
				finish()

				stopFirst()
				eventually(t, "the second member has the partition", func() bool { return g.holds(order[1], partition) })
			})
		}
	})
}

// joinWatcher tells when a member is in the election for one stream.
type joinWatcher struct {
	transport.Transport
	stream string
	joined wake.Signal
}

func watchJoins(t *testing.T, p protocol, stream string, joined wake.Signal) *streams.Client {
	return streams.New(joinWatcher{connect(t, p).Transport(), stream, joined},
		streams.WithLogger(slog.New(slog.DiscardHandler)), streams.WithCloseTimeout(patience))
}

func (w joinWatcher) Unwrap() transport.Transport { return w.Transport }

func (w joinWatcher) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	member, err := w.Transport.(transport.Elector).Join(ctx, config)
	if err == nil && config.Stream == w.stream {
		w.joined.Notify()
	}
	return member, err
}
