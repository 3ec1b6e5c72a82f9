// Package checkpoint follows how far a partition's messages are handled, and
// saves that in a store.
package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

var errInactive = fmt.Errorf("%w: this reader no longer holds the partition", offsets.ErrFenced)

// Keeper saves one Progress under one key. It is safe for concurrent use.
type Keeper struct {
	// Transport is the reader's, or nil. With FromFirst a reader that has no checkpoint
	// starts at the oldest message. Both are set before any use.
	Transport transport.Transport
	FromFirst bool

	store    offsets.Store
	key      offsets.Key
	progress *Progress
	// manual keeps handled messages out of a checkpoint until they are committed.
	manual bool
	// Crashes, if set before the first save, gives that part of each checkpoint.
	Crashes func() offsets.Crashes

	// lock is held across calls of the store, and is taken before the Progress's.
	lock wake.Lock
	// stored is what the store holds, or nil. A save that failed may have landed
	// all the same, so it is repeated before any other.
	stored, inDoubt *offsets.Checkpoint
	superseded      atomic.Bool
	// wrote is set if a save has shown since the last Check that the claim holds. Delegated
	// is set once CommitWith has left a save to the caller, who may keep it anywhere.
	wrote, delegated bool
	// unclaimed is set while an alarm puts the claim off. Floor is what that then found,
	// which may lie ahead of this reader, and which no save goes back from.
	unclaimed bool
	floor     Place
	// A store that knows only a checkpoint's basic fields drops the others, and would then
	// refuse a move from one that has them. Neither is set until the store has shown which it does.
	keepsAll, keepsBasics atomic.Bool
}

// NewKeeper returns a keeper that needs Load before it saves.
func NewKeeper(store offsets.Store, key offsets.Key, progress *Progress, manual bool) *Keeper {
	return &Keeper{store: store, key: key, progress: progress, manual: manual, lock: wake.NewLock()}
}

// Load returns the stored checkpoint or nil, and whether it is the one that this
// keeper last saw there. With claim it fences the earlier holder, if the store can.
func (k *Keeper) Load(ctx context.Context, claim bool) (checkpoint *offsets.Checkpoint, unchanged bool, err error) {
	defer waiting.For(ctx, "the store to load the checkpoint").End()
	if err := k.lock.Acquire(ctx); err != nil {
		return nil, false, err
	}
	defer k.lock.Release()
	loaded, err := k.load(ctx, claim)
	switch {
	case errors.Is(err, offsets.ErrNoCheckpoint):
	case err != nil:
		return nil, false, k.storeError("load", err)
	default:
		checkpoint = &loaded
		// After a fence, even the same checkpoint may have been set by hand.
		unchanged = !k.Superseded() && (k.stored != nil && *k.stored == loaded || k.inDoubt != nil && *k.inDoubt == loaded)
	}
	if !unchanged {
		k.floor = Place{}
	}
	k.stored, k.inDoubt = checkpoint, nil
	k.superseded.Store(false)
	return checkpoint, unchanged, nil
}

// Superseded reports whether a save has found that another reader claimed the key.
func (k *Keeper) Superseded() bool { return k.superseded.Load() }

func (k *Keeper) storeError(operation string, err error) error {
	if !errors.Is(err, transport.ErrAccessDenied) {
		return fmt.Errorf("%s the checkpoint: %w", operation, err)
	}
	stores := "a file, Redis or SQL"
	if _, tracks := transport.Find[transport.OffsetTracker](k.Transport); tracks {
		stores = "the broker's tracking (offsets.NewServer), " + stores
	}
	return fmt.Errorf("%s the checkpoint: %w; grant that, or set ReaderConfig.Store to %s", operation, err, stores)
}

// SaveStart saves the start of a reader that has no checkpoint.
func (k *Keeper) SaveStart(ctx context.Context, start offsets.Checkpoint) error {
	return k.locked(ctx, func() error {
		if k.unclaimed { // it is the oldest message, which a restart finds again
			return nil
		}
		return k.write(ctx, start)
	})
}

// Save stores all that is handled, if that changes anything. It tries once.
func (k *Keeper) Save(ctx context.Context) error { return k.save(ctx, nil) }

// Seek stores a place that may be earlier, and makes it the progress's target.
func (k *Keeper) Seek(ctx context.Context, target offsets.Checkpoint) error {
	return k.locked(ctx, func() error {
		if !k.progress.State().Active {
			return errInactive
		}
		err := k.claim(ctx)
		if err == nil {
			err = k.write(ctx, k.storable(target))
		}
		if err == nil {
			k.floor = Place{}
			k.progress.SetTarget(&target)
		}
		return err
	})
}

// placeAfter needs the lock held, or else a seek could come between it and the save.
func (k *Keeper) placeAfter(m *transport.Message) (Place, error) {
	if m == nil {
		return Place{}, nil
	}
	return k.progress.placeAfter(m.Offset, m.Index)
}

// save stores a place that is no earlier than the one after m, if there is an m.
func (k *Keeper) save(ctx context.Context, m *transport.Message) error {
	return k.locked(ctx, func() error {
		place, err := k.placeAfter(m)
		if err != nil {
			return err
		}
		if !k.progress.State().Active {
			return errInactive
		}
		checkpoint := k.checkpoint(place, !k.manual)
		if k.stored != nil && *k.stored == checkpoint {
			return nil
		}
		err = k.claim(ctx)
		if err == nil && !PlaceOf(checkpoint).before(k.floor) {
			err = k.write(ctx, checkpoint)
		}
		if err == nil {
			k.progress.saved(checkpoint)
		}
		return err
	})
}

// Commit stores the place after a delivered message, riding out passing failures.
func (k *Keeper) Commit(ctx context.Context, m *transport.Message) error {
	return retry.Call(ctx, func() error { return k.save(ctx, m) })
}

// CommitWith leaves the storing of the place after a delivered message to store.
func (k *Keeper) CommitWith(ctx context.Context, m *transport.Message, store func(context.Context, offsets.Move) error) error {
	return k.locked(ctx, func() error {
		place, err := k.placeAfter(m)
		if err != nil {
			return err
		}
		if !k.progress.State().Active {
			return errInactive
		}
		if err := k.claim(ctx); err != nil {
			return err
		}
		var from *offsets.Checkpoint
		if k.stored != nil {
			from = new(*k.stored)
		}
		if from != nil && k.progress.Target() == nil && !PlaceOf(*from).before(place) {
			return fmt.Errorf("%w: it has already passed offset %d", offsets.ErrFenced, m.Offset)
		}
		to := k.checkpoint(place, false)
		k.delegated = true
		if err := store(ctx, offsets.Move{Key: k.key, From: from, To: to}); err != nil {
			return err
		}
		k.stored = &to
		k.progress.saved(to)
		k.checkFields(ctx) // not before, when the caller's transaction may have the only connection
		return nil
	})
}

func (k *Keeper) locked(ctx context.Context, work func() error) error {
	defer waiting.For(ctx, "the store to save the checkpoint").End()
	if err := k.lock.Acquire(ctx); err != nil {
		return err
	}
	defer k.lock.Release()
	if _, swaps := k.store.(offsets.Swapper); swaps && k.inDoubt != nil {
		if err := k.write(ctx, *k.inDoubt); err != nil {
			return err
		}
	}
	return work()
}

func (k *Keeper) write(ctx context.Context, checkpoint offsets.Checkpoint) (err error) {
	swapper, swaps := k.store.(offsets.Swapper)
	if swaps {
		err = swapper.Swap(ctx, offsets.Move{Key: k.key, From: k.stored, To: checkpoint})
	} else {
		err = k.store.Save(ctx, k.key, checkpoint)
	}
	if err != nil {
		_, claims := k.store.(offsets.Claimer)
		k.superseded.Store(claims && errors.Is(err, offsets.ErrFenced))
		k.inDoubt = &checkpoint
		return k.storeError("save", err)
	}
	k.stored, k.inDoubt, k.wrote = &checkpoint, nil, true
	k.checkFields(ctx)
	return nil
}

// checkFields reads the first checkpoint back that has more than the basic fields. If that
// fails, it does so with the next.
func (k *Keeper) checkFields(ctx context.Context) {
	basics := basicsOf(*k.stored)
	if k.keepsAll.Load() || *k.stored == basics {
		return
	}
	held, err := k.store.Load(ctx, k.key)
	switch {
	case err != nil:
	case held != basicsOf(held):
		k.keepsAll.Store(true)
	case held.Next == basics.Next:
		k.keepsBasics.Store(true)
		k.stored = &basics
	}
}

func basicsOf(c offsets.Checkpoint) offsets.Checkpoint {
	return offsets.Checkpoint{Next: c.Next, Fingerprint: c.Fingerprint, Passed: c.Passed, Since: c.Since}
}

// DropsFields reports whether the store has shown that it keeps only a checkpoint's basic
// fields, and so neither Ahead nor Crashes.
func (k *Keeper) DropsFields() bool { return k.keepsBasics.Load() }

func (k *Keeper) checkpoint(place Place, handled bool) offsets.Checkpoint {
	checkpoint := k.progress.checkpoint(place, handled)
	if k.Crashes != nil && k.progress.Target() == nil {
		checkpoint.Crashes = k.Crashes()
	}
	return k.storable(checkpoint)
}

func (k *Keeper) storable(checkpoint offsets.Checkpoint) offsets.Checkpoint {
	if k.DropsFields() {
		return basicsOf(checkpoint)
	}
	return checkpoint
}

// Peek loads a checkpoint without writing to the store.
func Peek(ctx context.Context, store offsets.Store, key offsets.Key) (offsets.Checkpoint, error) {
	if peeker, ok := store.(offsets.Peeker); ok {
		return peeker.Peek(ctx, key)
	}
	return store.Load(ctx, key)
}

// Release frees what a store, which may be nil, holds for a key.
func Release(ctx context.Context, store offsets.Store, key offsets.Key) error {
	if releaser, ok := store.(offsets.Releaser); ok {
		return releaser.Release(ctx, key)
	}
	return nil
}
