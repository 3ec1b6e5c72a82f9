package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/runnel/runnel/dedup"
	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/internal/pipeformat"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/split"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
)

// Copy copies each partition of a source to its counterpart.
type Copy struct {
	Config
	Counts
	// Name is that of the reader of the source.
	Name string
	// Force lets a copy that has lost its checkpoint start over.
	Force bool

	// ranBefore is set if the destination had the copy's name already.
	ranBefore bool

	pairs    []*pair
	bySource map[string]*pair
	prefix   string // of its producers' names
}

// pair is a partition of the source, and where it goes.
type pair struct {
	from, to string
	// These are offsets of the source: where this run began, what it has read, and the end
	// at that time.
	start, end uint64
	reached    atomic.Uint64

	hasPlace, resumed bool
	// empty is set if the destination had no message.
	empty bool
	// mixed is set if the destination ended in a message that is not the copy's.
	mixed bool
	// carried is by the reader's name.
	carried map[string]carried
}

// NoDestination is a destination that does not exist.
type NoDestination struct {
	// Partitions are the source's.
	Partitions []string
	Err        error
}

func (e *NoDestination) Error() string { return e.Err.Error() }
func (e *NoDestination) Unwrap() error { return e.Err }

// NewCopy checks that the two ends suit each other. It writes nothing.
func NewCopy(ctx context.Context, config Config) (*Copy, error) {
	c := &Copy{Config: config, bySource: map[string]*pair{}}
	from, err := c.From.partitions(ctx)
	if err != nil {
		return nil, err
	}
	to, err := c.To.partitions(ctx)
	if errors.Is(err, streams.ErrStreamNotFound) {
		return nil, &NoDestination{from, err}
	}
	if err == nil {
		err = c.checkShapes(from, to)
	}
	if err != nil {
		return nil, err
	}
	for i, partition := range from {
		p := &pair{from: partition, to: to[min(i, len(to)-1)], carried: map[string]carried{}}
		c.pairs, c.bySource[partition] = append(c.pairs, p), p
	}
	return c, nil
}

// checkShapes makes sure that a key leads to the same messages at both ends, whether it is
// hashed or bound.
func (c *Copy) checkShapes(from, to []string) error {
	if to[0] == c.To.Stream { // a plain stream takes them all
		return nil
	}
	if len(from) != len(to) {
		return refuse(streams.ErrConflict, "a copy goes partition to partition, but %q has %d and %q has %d; "+
			"copy to a super stream with as many, or to a plain stream", c.From.Stream, len(from), c.To.Stream, len(to))
	}
	for i, partition := range from {
		key, usual := strings.CutPrefix(partition, c.From.Stream+"-")
		if at := slices.Index(to, c.To.Stream+"-"+key); usual && at >= 0 && at != i {
			return refuse(streams.ErrConflict, "the key %q is number %d in %q and number %d in %q; declare both with the keys in one order",
				key, i+1, c.From.Stream, at+1, c.To.Stream)
		}
	}
	return nil
}

// Prepare finds the copy's name and its place, and tells the user of them.
func (c *Copy) Prepare(ctx context.Context) error {
	doubt := c.identify(ctx)
	if doubt != nil && !errors.Is(doubt, errMayBeItself) {
		return doubt
	}
	c.prefix = pipeformat.ProducerPrefix(c.Name)
	store := c.store()
	if err := retry.Each(ctx, len(c.pairs), func(ctx context.Context, i int) error { return c.preparePair(ctx, store, c.pairs[i]) }); err != nil {
		return err
	}
	mixed := slices.IndexFunc(c.pairs, func(p *pair) bool { return p.mixed })
	if doubt != nil && mixed >= 0 { // or else it is empty, and Run would notice
		return doubt
	}
	if err := c.checkPlaceKept(); err != nil {
		return err
	}
	verb := "copying"
	if slices.ContainsFunc(c.pairs, func(p *pair) bool { return p.resumed }) {
		verb = "resuming the copy of"
	}
	c.Notef("%s %q, as the reader %q", verb, c.From.Stream, c.Name)
	if mixed >= 0 {
		c.Notef("%q holds messages that are not from this copy, which goes on after them", c.pairs[mixed].to)
	}
	return nil
}

// checkPlaceKept refuses to copy everything a second time, as after a change of the store.
func (c *Copy) checkPlaceKept() error {
	if c.Force || !c.ranBefore || slices.ContainsFunc(c.pairs, func(p *pair) bool { return p.hasPlace }) ||
		!slices.ContainsFunc(c.pairs, func(p *pair) bool { return !p.empty }) {
		return nil
	}
	return refuse(streams.ErrConflict, "a copy of %q to %q was begun before, but its reader %q has no checkpoint here, so messages could be stored twice; "+
		"give the --store of that run, or add --force to copy all of this source after what is there", c.From.Stream, c.To.Stream, c.Name)
}

func (c *Copy) preparePair(ctx context.Context, store offsets.Store, p *pair) error {
	key := offsets.Key{Stream: p.from, Reader: c.Name}
	place, err := checkpoint.Peek(ctx, store, key)
	if err != nil && !errors.Is(err, offsets.ErrNoCheckpoint) {
		return fmt.Errorf("get the copy's place in %q: %w", p.from, err)
	}
	p.hasPlace = err == nil
	// What AMQP cannot read at an end need not stop the copy before it gets there.
	source, err := c.From.Client.Extents(ctx, p.from)
	if errors.Is(err, streams.ErrUnreadable) {
		source = []streams.Extent{{}}
	} else if err != nil {
		return err
	}
	end, err := c.To.Client.Transport().End(ctx, p.to)
	if err != nil && !errors.Is(err, streams.ErrUnreadable) {
		return fmt.Errorf("find the end of %q: %w", p.to, err)
	}
	p.empty = err == nil && end.Next == 0
	p.mixed = end.Last != nil && split.EndsMessage(end.Last) && !c.stored(end.Last)

	overtaken := place.Next < source[0].First
	if p.empty || p.mixed || overtaken {
		if place, err = c.reconcile(ctx, store, p, place, source[0].First); err != nil {
			return err
		}
	}
	position := checkpoint.PlaceOf(place).Position()
	p.start, p.end, p.resumed = max(position, source[0].First), source[0].Next, position > source[0].First || place.Fingerprint != 0
	p.reached.Store(p.start)
	return nil
}

// stored reports whether this copy stored a message of the destination.
func (c *Copy) stored(m *streams.Message) bool { return strings.HasPrefix(m.Producer, c.prefix) }

// reconcile compares the checkpoint with what the destination has stored. Its producer's
// sequence outlasts retention there, but not the stream.
func (c *Copy) reconcile(ctx context.Context, store offsets.Store, p *pair, place offsets.Checkpoint, oldest uint64) (_ offsets.Checkpoint, err error) {
	g, found := pipeformat.GenerationOf(place.Note)
	if !found || g.First == "" {
		return place, nil
	}
	// The place may have entered an era that has had no message yet.
	var last uint64
	for era, i := pipeformat.Era(place.Next), uint64(0); i <= min(era, 1) && last == 0; i++ {
		if last, err = dedup.LastSequence(ctx, c.To.Client.Transport(), p.to, g.Producer(c.Name, era-i)); err != nil {
			return place, err
		}
	}
	key := offsets.Key{Stream: p.from, Reader: c.Name}
	copied, _ := pipeformat.Input(last, place.Next)
	switch gone := last == 0 && g.First != pipeformat.NoInput; {
	case gone && !p.empty:
		return place, refuse(streams.ErrConflict, "%q was created again since the last copy, and holds other messages; "+
			"to copy everything after those, add --force, and first run: runnel offsets delete %s %s", p.to, console.ShellWord(p.from), c.Name)
	case gone:
		c.Notef("%q was created again, so its copy starts over", p.to)
		place, err = offsets.Checkpoint{}, store.Delete(ctx, key)
	case last > 0 && place.Next < oldest && oldest <= copied: // a crash left the checkpoint behind, and nothing is lost
		place = offsets.Checkpoint{Next: oldest, Note: place.Note}
		err = store.Save(ctx, key, place)
	default:
		return place, nil
	}
	return place, errors.Join(err, checkpoint.Release(ctx, store, key))
}

// Run copies to the source's present end, or with follow until ctx ends.
func (c *Copy) Run(ctx context.Context, follow bool) error {
	source := pipe.Source{Stream: c.From.Stream, Config: streams.ReaderConfig{Name: c.Name}}
	if !follow {
		source.Config.Until = streams.End()
	}
	sink := pipe.Sink{Partition: func(_ context.Context, in *streams.Message) (string, error) {
		p := c.bySource[in.Stream]
		if p == nil {
			return "", refuse(streams.ErrConflict, "%q has gained the partition %q", c.From.Stream, in.Stream)
		}
		if c.stored(in) {
			return "", c.ontoItself()
		}
		p.reached.Store(in.Offset + 1)
		return p.to, nil
	}}
	return c.run(ctx, source, sink, &c.Counts, nil)
}

// Progress returns how many offsets this run has read, of those that it had before it.
func (c *Copy) Progress() (done, total uint64) {
	for _, p := range c.pairs {
		if p.start < p.end {
			done, total = done+min(p.reached.Load(), p.end)-p.start, total+p.end-p.start
		}
	}
	return done, total
}
