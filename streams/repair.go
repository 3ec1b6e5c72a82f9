package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/deadletter"
	"github.com/runnel/runnel/internal/pipeformat"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/offsets"
)

// Locate returns the places that SetCheckpoint would give a reader, and writes nothing.
func (c *Client) Locate(ctx context.Context, stream string, at Position) ([]Place, error) {
	ctx = c.reporting(ctx, stream)
	partitions, super, err := c.partitions(ctx, stream)
	var starts []offsets.Checkpoint
	if err == nil {
		starts, err = c.locate(ctx, partitions, super, at)
	}
	places := make([]Place, len(partitions))
	if err == nil {
		err = retry.Each(ctx, len(partitions), func(ctx context.Context, i int) (err error) {
			places[i], err = c.placeAt(ctx, partitions[i], &starts[i])
			return err
		})
	}
	if err != nil {
		return nil, during("find a position in", stream, err)
	}
	return places, nil
}

func (c *Client) locate(ctx context.Context, partitions []string, super bool, at Position) ([]offsets.Checkpoint, error) {
	if err := at.validate(super); err != nil {
		return nil, err
	}
	starts := make([]offsets.Checkpoint, len(partitions))
	return starts, retry.Each(ctx, len(partitions), func(ctx context.Context, i int) (err error) {
		starts[i], err = cursor.Locate(ctx, c.transport, partitions[i], at.at)
		return err
	})
}

// SkipConfig tunes SkipMessage.
type SkipConfig struct {
	// Filters and MatchUnfiltered must be the reader's, since they decide which message is next.
	Filters         []string
	MatchUnfiltered bool
	// OwnCopies is for a place in STREAM.parked or STREAM.dlq whose reader passes over the
	// copies that other readers made, as one with Parked does.
	OwnCopies bool
	// DryRun only finds the message, and writes nothing.
	DryRun bool
}

// Skipped is the result of SkipMessage.
type Skipped struct {
	Message *Message
	// Before and After are the reader's places in the message's stream or partition.
	Before, After Place
}

// ErrNothingToSkip is a reader that has no checkpoint, or no message after it.
var ErrNothingToSkip = errors.New("there is no message to skip")

// SkipMessage moves a reader past the one message that it would deliver next. A running
// reader gives way as for SetCheckpoint, but if it saves meanwhile, SkipMessage fails with
// ErrFenced. In a super stream, name the partition unless the reader is behind in only one.
func (c *Client) SkipMessage(ctx context.Context, ref ReaderRef, config SkipConfig) (Skipped, error) {
	skipped, err := c.skip(c.reporting(ctx, ref.Stream), ref, config)
	return skipped, during("skip a message in", ref.Stream, err)
}

func (c *Client) skip(ctx context.Context, ref ReaderRef, config SkipConfig) (s Skipped, err error) {
	if s.Before, err = c.placeBehind(ctx, ref); err != nil {
		return s, err
	}
	store, key := c.storeOrDefault(ref.Store), offsets.Key{Stream: s.Before.Stream, Reader: ref.Name}
	defer func() { err = cmp.Or(err, checkpoint.Release(ctx, store, key)) }()
	from := s.Before.Checkpoint
	if !config.DryRun { // the peek may trail, or come from the broker's tracking
		err = retry.Call(ctx, func() (err error) {
			*from, err = store.Load(ctx, key)
			return err
		})
		if err != nil {
			return s, err
		}
	}
	var to offsets.Checkpoint
	if s.Message, to, err = c.readOne(ctx, key, *from, config); err != nil {
		return s, err
	}
	if _, offsetOnly := ref.Store.(*offsets.Server); offsetOnly && to.Next <= s.Message.Offset {
		return s, fmt.Errorf("%w: the message at offset %d lies in a bundle or among the parts of a split message, "+
			"and the broker's tracking keeps only an offset; set the checkpoint instead", errors.ErrUnsupported, s.Message.Offset)
	}
	s.After = placeIn(s.Before.Extent, &to)
	if config.DryRun {
		return s, nil
	}
	return s, retry.Call(ctx, func() error {
		if swapper, swaps := store.(offsets.Swapper); swaps {
			return swapper.Swap(ctx, offsets.Move{Key: key, From: from, To: to})
		}
		return store.Save(ctx, key, to)
	})
}

// placeBehind returns the one place that has messages after it.
func (c *Client) placeBehind(ctx context.Context, ref ReaderRef) (Place, error) {
	places, err := c.Checkpoints(ctx, ref)
	if err != nil {
		return Place{}, errors.Unwrap(err) // which names another operation
	}
	places = slices.DeleteFunc(places, func(p Place) bool { return p.Checkpoint == nil })
	if len(places) == 0 {
		return Place{}, fmt.Errorf("%w: %q has %w", ErrNothingToSkip, ref.Name, offsets.ErrNoCheckpoint)
	}
	switch places = slices.DeleteFunc(places, func(p Place) bool { return p.Lag == 0 }); len(places) {
	case 0:
		return Place{}, fmt.Errorf("%w: %q is at the end", ErrNothingToSkip, ref.Name)
	case 1:
		return places[0], nil
	}
	return Place{}, invalidConfig("%q is behind in %d partitions, such as %q and %q; name one partition as the stream",
		ref.Name, len(places), places[0].Stream, places[1].Stream)
}

// readOne lets a reader take one message from a copy of a checkpoint, and returns the
// checkpoint after that. So it passes just what the real reader would.
func (c *Client) readOne(ctx context.Context, key offsets.Key, from offsets.Checkpoint, config SkipConfig) (m *Message, to offsets.Checkpoint, err error) {
	scratch := new(offsets.Memory)
	if err := scratch.Save(ctx, key, from); err != nil {
		return nil, to, err
	}
	reader, err := c.openReader(ctx, key.Stream, ReaderConfig{
		Name: key.Reader, Store: scratch, ManualCommit: true, Until: End(),
		Filters: config.Filters, MatchUnfiltered: config.MatchUnfiltered,
	})
	if err != nil {
		return nil, to, err
	}
	defer reader.Close()
	note, isOthers := from.Note, deadletter.NotFor(deadletter.Parker(key.Reader))
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			return nil, to, err
		}
		if note = noteAfter(note, m); config.OwnCopies && isOthers(m) {
			continue
		}
		if err := reader.Commit(ctx, m); err != nil {
			return nil, to, err
		}
		to, err = scratch.Load(ctx, key)
		to.Note = note
		if crashed := from.Crashes; cmp.Or(cmp.Compare(crashed.Offset, m.Offset), cmp.Compare(crashed.Index, m.Index)) > 0 {
			to.Crashes = crashed // they count against a later message
		}
		return m, to, err
	}
	return nil, to, fmt.Errorf("%w: %q has no whole message left that it would deliver", ErrNothingToSkip, key.Reader)
}

// noteAfter keeps a note, as a skip is no rewind. A pipe names its producers after its
// first input, which its note records once a checkpoint has passed that.
func noteAfter(note string, m *Message) string {
	g, isPipes := pipeformat.GenerationOf(note)
	if !isPipes {
		return note
	}
	g.Bind(m.Body)
	return g.Note(true)
}
