package management

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// Users are the named readers and producers that have left state on the broker.
type Users struct {
	// Readers are sorted by name, and leave out those whose checkpoints were deleted. Their
	// Store can only be read. Unlike the default one, it has the offsets that other
	// clients keep in the broker's tracking on either transport.
	Readers []streams.ReaderRef
	// Producers are sorted.
	Producers []string
	// UnknownReaders and UnknownProducers are shortened names. The first release did not
	// store a long name, or one that is not ASCII, in full.
	UnknownReaders, UnknownProducers []string
}

// Users finds those of a stream or super stream. It writes nothing. If t is nil it goes by
// names alone, and so includes the readers whose checkpoints were deleted.
func (c *Catalog) Users(ctx context.Context, t transport.Transport, stream string) (Users, error) {
	partitions := c.Partitions(stream)
	if partitions == nil {
		return Users{}, fmt.Errorf("%w: %s lists no stream %q in the vhost %q", transport.ErrStreamNotFound, c.api, stream, c.vhost)
	}
	store := &surveyedStore{transport: t, tracked: map[offsets.Key]uint64{}}
	found := make([]partitionUsers, len(partitions))
	err := retry.Each(ctx, len(partitions), func(ctx context.Context, i int) (err error) {
		found[i], err = c.usersOf(ctx, t, partitions[i])
		return err
	})
	if err != nil {
		return Users{}, fmt.Errorf("find the readers of %q: %w", stream, err)
	}
	var users Users
	var readers []string
	for i, p := range found {
		for name, next := range p.tracked {
			store.tracked[offsets.Key{Stream: partitions[i], Reader: name}] = next
		}
		readers = slices.AppendSeq(append(readers, p.readers...), maps.Keys(p.tracked))
		users.Producers = append(users.Producers, p.producers...)
		users.UnknownReaders = append(users.UnknownReaders, p.unknown["checkpoint"]...)
		users.UnknownProducers = append(users.UnknownProducers, p.unknown["sequence"]...)
	}
	for _, names := range []*[]string{&readers, &users.Producers, &users.UnknownReaders, &users.UnknownProducers} {
		slices.Sort(*names)
		*names = slices.Compact(*names)
	}
	for _, name := range readers {
		users.Readers = append(users.Readers, streams.ReaderRef{Stream: stream, Name: name, Store: store})
	}
	return users, nil
}

type partitionUsers struct {
	readers, producers []string
	// tracked is where the readers resume that have no checkpoint stream.
	tracked map[string]uint64
	unknown map[string][]string // by kind
}

func (c *Catalog) usersOf(ctx context.Context, t transport.Transport, partition string) (partitionUsers, error) {
	users := partitionUsers{unknown: map[string][]string{}}
	var err error
	if users.tracked, users.producers, err = c.tracking(ctx, partition); err != nil {
		return users, err
	}
	hints := slices.AppendSeq(slices.Clone(users.producers), maps.Keys(users.tracked))
	short := sidename.Shorten(partition)
	for _, side := range c.sides {
		prefix := "runnel." + side.Kind + "." + short + "."
		if side.Kind != "checkpoint" && side.Kind != "sequence" || !strings.HasPrefix(side.Queue, prefix) {
			continue
		}
		owner, known, err := c.owner(ctx, t, side, hints)
		if err != nil {
			return users, err
		}
		switch {
		case !known:
			for _, reading := range side.Readings() {
				if reading.Stream == short && sidename.MayBeShortened(reading.Name) {
					users.unknown[side.Kind] = append(users.unknown[side.Kind], reading.Name)
				}
			}
		case owner.Stream != partition:
		case side.Kind == "sequence":
			users.producers = append(users.producers, owner.Name)
		case t == nil:
			users.readers = append(users.readers, owner.Name)
		default:
			value, err := sidestream.New(t, side.Queue).Peek(ctx)
			if errors.Is(err, transport.ErrUnavailable) || err != nil && ctx.Err() != nil {
				return users, err
			}
			if err != nil || value != nil {
				delete(users.tracked, owner.Name)
			}
			// One that cannot be read is listed, so that whoever asks for its place learns why.
			if string(value) != "null" {
				users.readers = append(users.readers, owner.Name)
			}
		}
	}
	return users, nil
}

// ownerByName finds the owner that a side stream's hash stands for. Where the names in it
// are shortened, it tries those of the streams, and the hints.
func (c *Catalog) ownerByName(side sidename.Side, hints []string) (sidename.Owner, bool) {
	for _, reading := range side.Readings() {
		for _, stream := range append([]string{reading.Stream}, c.byShortName[reading.Stream]...) {
			for _, name := range append([]string{reading.Name}, hints...) {
				if owner := (sidename.Owner{Stream: stream, Name: name}); side.Is(owner) {
					return owner, true
				}
			}
		}
	}
	return sidename.Owner{}, false
}

// unnamedWriter is the broker's name for an AMQP channel, or Runnel's for a producer
// that deduplicates without a Name.
var unnamedWriter = regexp.MustCompile(`^<\d+\.\d+\.\d+>_|^runnel-[A-Z2-7]{26}$`)

// tracking returns the names that the stream itself holds, of any client. There are none
// without the plugin rabbitmq_stream_management, or while statistics are off.
func (c *Catalog) tracking(ctx context.Context, stream string) (readers map[string]uint64, producers []string, err error) {
	var answer struct{ Offsets, Writers any }
	err = c.api.Get(ctx, Request{Kind: "stream", VirtualHost: c.vhost, Name: stream, Part: "tracking", Tag: leastTag}, &answer)
	if errors.Is(err, ErrNotFound) || errors.Is(err, errBadRequest) {
		return nil, nil, nil
	}
	readers = map[string]uint64{}
	tracked, _ := answer.Offsets.(map[string]any)
	for name, value := range tracked {
		last, _ := value.(float64)
		if last > math.MaxInt64 { // -1, which stands before the first message
			last = -1
		}
		if !sidename.IsOwn(name) {
			readers[name] = uint64(max(last+1, 0))
		}
	}
	writers, _ := answer.Writers.(map[string]any)
	for name := range writers {
		if !unnamedWriter.MatchString(name) {
			producers = append(producers, name)
		}
	}
	return readers, producers, err
}

type surveyedStore struct {
	transport transport.Transport
	tracked   map[offsets.Key]uint64
}

func (s *surveyedStore) Load(ctx context.Context, key offsets.Key) (offsets.Checkpoint, error) {
	checkpoint, err := offsets.NewStream(s.transport).Peek(ctx, key)
	if next, isTracked := s.tracked[key]; isTracked && errors.Is(err, offsets.ErrNoCheckpoint) {
		return offsets.Checkpoint{Next: next}, nil
	}
	return checkpoint, err
}

func (*surveyedStore) Save(context.Context, offsets.Key, offsets.Checkpoint) error {
	return errors.ErrUnsupported
}

func (*surveyedStore) Delete(context.Context, offsets.Key) error { return errors.ErrUnsupported }
