package checkpoint

import (
	"context"
	"errors"

	"github.com/runnel/runnel/internal/alarm"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// load asks the store. If that takes a write and an alarm holds it up, load only peeks,
// and leaves the claim for later. What it finds may then trail, which repeats messages and
// skips none, as nothing is saved before the claim has compared the two.
func (k *Keeper) load(ctx context.Context, claim bool) (loaded offsets.Checkpoint, err error) {
	ctx = sidestream.AsWriter(ctx)
	k.unclaimed = false
	claimer, claims := k.store.(offsets.Claimer)
	if !claims {
		return k.store.Load(ctx, k.key)
	}
	load := claimer.Load
	if claim {
		load = claimer.Claim
	}
	if _, peeks := k.store.(offsets.Peeker); !peeks {
		return load(ctx, k.key)
	}
	err = alarm.Unless(ctx, k.Transport, func(ctx context.Context) (err error) {
		loaded, err = load(ctx, k.key)
		return err
	})
	if !errors.Is(err, transport.ErrAlarm) {
		return loaded, err
	}
	loaded, err = Peek(ctx, k.store, k.key)
	if errors.Is(err, offsets.ErrErased) || claim && errors.Is(err, offsets.ErrNoCheckpoint) && !k.FromFirst {
		// A stalled replica can look erased. And a start that is not saved would be
		// another one after a crash.
		return load(ctx, k.key)
	}
	k.unclaimed = claim
	return loaded, err
}

// Claim makes the claim that an alarm put off, if there is one. It tries once.
func (k *Keeper) Claim(ctx context.Context) error {
	return k.locked(ctx, func() error { return k.claim(ctx) })
}

// claim accepts a checkpoint that has moved on since the peek, as the reader before this
// one may have saved when the alarm cleared. One that went back was rewound.
func (k *Keeper) claim(ctx context.Context) error {
	if !k.unclaimed {
		return nil
	}
	if !k.progress.State().Active {
		return errInactive
	}
	found, err := k.store.(offsets.Claimer).Claim(ctx, k.key)
	none := errors.Is(err, offsets.ErrNoCheckpoint)
	switch {
	case err != nil && !none:
		return k.storeError("claim", err)
	case k.stored != nil && (none || PlaceOf(found).before(PlaceOf(*k.stored))):
		k.superseded.Store(true)
		return k.storeError("claim", offsets.ErrFenced)
	case !none:
		k.stored, k.floor = &found, PlaceOf(found)
	}
	k.unclaimed = false
	return nil
}

// Check fails with ErrFenced if the store can tell that someone else has moved or claimed
// the checkpoint. It leaves any other trouble for a save to report.
func (k *Keeper) Check(ctx context.Context) error {
	checker, checks := k.store.(offsets.Checker)
	if !checks {
		return nil
	}
	if err := k.lock.Acquire(ctx); err != nil {
		return err
	}
	defer k.lock.Release()
	if k.Superseded() { // at a commit, whose caller went on
		return k.storeError("check", offsets.ErrFenced)
	}
	if k.wrote || k.delegated || k.unclaimed || k.stored == nil || k.inDoubt != nil || !k.progress.State().Active {
		k.wrote = false
		return nil
	}
	if err := checker.Check(ctx, k.key, *k.stored); errors.Is(err, offsets.ErrFenced) {
		k.superseded.Store(true)
		return k.storeError("check", err)
	}
	return nil
}
