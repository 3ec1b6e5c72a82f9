package pauses

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

const (
	// jobVariable makes the test binary do a job instead of running tests.
	jobVariable = "RUNNEL_PAUSES_JOB"
	// sharedName is that of every producer, group and checkpoint.
	sharedName = "paused"

	heartbeat = time.Second
	// A producer sends, and a store's client calls, in bursts.
	sendBurst, sendEvery = 10, 20 * time.Millisecond
	callBurst, callEvery = 6, 250 * time.Millisecond
	// commitInterval nearly always leaves a paused member with something to save.
	commitInterval = 200 * time.Millisecond
)

type role string

const (
	producer    role = "producer"
	member      role = "member"
	storeClient role = "store"
)

// A job is the work of a child process, which goes on until SIGTERM.
type job struct {
	Role              role
	Name, URL, Stream string
	Heartbeat         time.Duration
	// Number is different for each process of a stream.
	Number uint64
}

// RunIfChild must come first in TestMain. In a child process it does not return.
func RunIfChild() {
	encoded := os.Getenv(jobVariable)
	if encoded == "" {
		return
	}
	go func() { // The parent's end closes however it dies.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	c := &child{events: json.NewEncoder(os.Stdout)}
	err := c.run(ctx, encoded)
	stop()
	slog.Info("ended", "error", err)
	c.tell(event{Kind: ended, Outcome: outcomeOf(err)})
	os.Exit(0)
}

type child struct {
	job
	client *streams.Client

	mu     sync.Mutex
	events *json.Encoder
}

func (c *child) tell(e event) {
	e.At = now()
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.events.Encode(e) // fails only once the parent is gone
}

func (c *child) run(ctx context.Context, encoded string) error {
	if err := json.Unmarshal([]byte(encoded), &c.job); err != nil {
		return err
	}
	c.tell(event{Kind: started})
	work := map[role]func(context.Context) error{producer: c.produce, member: c.read, storeClient: c.callStore}[c.Role]
	var err error
	c.client, err = open(ctx, func() (*streams.Client, error) {
		return streams.Dial(ctx, c.URL, streams.WithHeartbeat(c.Heartbeat), streams.WithCloseTimeout(patience),
			streams.WithQuietPeriod(testbroker.QuietPeriod))
	})
	if err != nil {
		return unlessEnded(ctx, err)
	}
	return errors.Join(work(ctx), c.client.Close())
}

// open tries again, as a service that is restarted would, if a pause spoils its start.
func open[T any](ctx context.Context, try func() (T, error)) (T, error) {
	for {
		value, err := try()
		if !errors.Is(err, streams.ErrUnavailable) || wake.Sleep(ctx, sendEvery) != nil {
			return value, err
		}
	}
}

func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, streams.ErrUnavailable)) {
		return nil
	}
	return err
}

// body names the writer, so that another's message cannot stand in for a discarded one.
func body(writer string, sequence uint64) string { return fmt.Sprint(writer, " ", sequence) }

func (c *child) produce(ctx context.Context) error {
	began := now()
	p, err := open(ctx, func() (*streams.Producer, error) {
		return c.client.NewProducer(ctx, c.Stream, streams.ProducerConfig{Name: sharedName, Exclusive: true, OnResult: func(r streams.Result) {
			if r.Err == nil {
				c.tell(event{Kind: confirmed, From: r.Sequence + 1 - uint64(r.Messages), To: r.Sequence})
			}
		}})
	})
	if err != nil {
		return unlessEnded(ctx, err)
	}
	sequence := p.LastSequence()
	c.tell(event{Kind: opened, Began: began, To: sequence})
	for err == nil {
		sequence++
		err = p.Send(ctx, streams.Message{Sequence: sequence, Body: []byte(body(c.Name, sequence))})
		if err == nil && sequence%sendBurst == 0 {
			err = wake.Sleep(ctx, sendEvery)
		}
	}
	return cmp.Or(unlessEnded(ctx, err), p.Close())
}

func (c *child) read(ctx context.Context) error {
	reader, err := open(ctx, func() (*streams.Reader, error) {
		return c.client.NewReader(ctx, c.Stream, streams.ReaderConfig{
			Name: sharedName, SingleActive: true, From: streams.First(), Store: c.newStore(), CommitInterval: commitInterval,
			OnActive: func(_ string, active bool) { c.tell(event{Kind: map[bool]kind{true: elected, false: deposed}[active]}) },
		})
	})
	if err != nil {
		return unlessEnded(ctx, err)
	}
	err = reader.Run(ctx, func(_ context.Context, m *streams.Message) error {
		c.tell(event{Kind: handled, To: m.Offset})
		return nil
	})
	return cmp.Or(unlessEnded(ctx, err), reader.Close())
}

// callStore writes values that nobody else does, so that each read names its write.
func (c *child) callStore(ctx context.Context) error {
	store, key := c.newStore(), offsets.Key{Stream: c.Stream, Reader: sharedName}
	random := rand.New(rand.NewPCG(c.Number, 0))
	var seen *offsets.Checkpoint
	for n := uint64(1); ctx.Err() == nil; n++ {
		var err error
		next := offsets.Checkpoint{Next: c.Number<<32 | n}
		switch random.IntN(5) {
		case 0:
			err = store.Save(ctx, key, next)
		case 1, 2:
			err = store.Swap(ctx, offsets.Move{Key: key, From: seen, To: next})
		default:
			next, err = store.Load(ctx, key)
		}
		switch {
		case err == nil:
			seen = &next
		case outcomeOf(err) == failed && !errors.Is(err, streams.ErrUnavailable):
			return unlessEnded(ctx, err)
		}
		if n%callBurst == 0 || outcomeOf(err) == failed { // All clients begin together, so that their calls collide.
			_ = wake.Sleep(ctx, callEvery-time.Duration(now())%callEvery)
		}
	}
	return nil
}

// A recordedStore is the default store, and tells of each call.
type recordedStore struct {
	*offsets.Stream
	child *child
}

func (c *child) newStore() recordedStore {
	return recordedStore{offsets.NewStream(c.client.Transport()), c}
}

func (s recordedStore) Load(ctx context.Context, key offsets.Key) (offsets.Checkpoint, error) {
	return s.read(load, func() (offsets.Checkpoint, error) { return s.Stream.Load(ctx, key) })
}

func (s recordedStore) Claim(ctx context.Context, key offsets.Key) (offsets.Checkpoint, error) {
	return s.read(claim, func() (offsets.Checkpoint, error) { return s.Fencing().Claim(ctx, key) })
}

func (s recordedStore) read(k kind, call func() (offsets.Checkpoint, error)) (offsets.Checkpoint, error) {
	e := event{Kind: k, Began: now(), To: noCheckpoint}
	checkpoint, err := call()
	if err == nil {
		e.To = checkpoint.Next
	}
	return checkpoint, s.record(e, err)
}

func (s recordedStore) Save(ctx context.Context, key offsets.Key, checkpoint offsets.Checkpoint) error {
	e := event{Kind: save, Began: now(), To: checkpoint.Next}
	return s.record(e, s.Stream.Save(ctx, key, checkpoint))
}

func (s recordedStore) Swap(ctx context.Context, move offsets.Move) error {
	e := event{Kind: swap, Began: now(), From: noCheckpoint, To: move.To.Next}
	if move.From != nil {
		e.From = move.From.Next
	}
	return s.record(e, s.Fencing().Swap(ctx, move))
}

func (s recordedStore) record(e event, err error) error {
	e.Outcome = outcomeOf(err)
	s.child.tell(e)
	return err
}
