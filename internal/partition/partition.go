// Package partition is a reader's work in one stream or partition. Each message
// passes its stages once, in this order:
//
//	cursor → filter, open bundles, join parts → pending, until handled → progress → checkpoint
package partition

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/runnel/runnel/internal/bundle"
	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/crash"
	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/split"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// Config describes the stages.
type Config struct {
	Cursor cursor.Config
	Split  split.Limits
	// Skips, if set, sees each whole message in order, and leaves it out by returning true.
	Skips func(*transport.Message) bool

	// Store keeps the checkpoint of Name, and is nil if there is none.
	Store offsets.Store
	Name  string
	// Manual saves only on a commit. Otherwise a save is due after CommitEvery
	// messages, and each CommitInterval.
	Manual         bool
	CommitEvery    int
	CommitInterval time.Duration
	// Crashes, if set, is kept with the checkpoint.
	Crashes *crash.Tracker

	Log *slog.Logger
	// OnError sees the failures to save that will be tried again.
	OnError func(error)
	// OnHandled, if set, is told now and then how many more messages are handled.
	OnHandled func(int)
}

// Partition belongs to one goroutine at a time, which calls the handler. Others may
// call Stream, Keeper, Save, SaveOnTime, Stats, AwaitPosition, Locate, Seek and Close.
type Partition struct {
	config    Config
	key       offsets.Key
	cursor    *cursor.Cursor
	bundles   bundle.Reader
	assembler split.Assembler
	progress  checkpoint.Progress
	keeper    *checkpoint.Keeper // nil without a store
	end       cachedEnd
	peeks     wake.Shared[offsets.Checkpoint] // for AwaitPosition

	placed bool             // the cursor has a start
	start  checkpoint.Place // messages before it were handled in an earlier run
	// fetched is taken from the cursor, and not yet selected. With backfilled, the
	// assembler has the earlier parts that it needs for those.
	fetched    []transport.Message
	backfilled bool
	open       checkpoint.Bundle // the one in bundles
	expanded   int64             // bytes, by opening bundles so far
	accounted  int64             // the part of expandedBytes whose messages are handled, or given to Take's caller
	pending    []transport.Message
	// Scratch, for what is added to progress and, with reuse, to pending.
	added    checkpoint.Fetched
	unpacked []transport.Message

	// Messages handled since the last save by count, and the last OnHandled.
	unsaved, unreported int
	reportedAt          time.Time
}

// New returns a partition that needs Activate before it is read.
func New(config Config) *Partition {
	p := &Partition{
		config: config, key: offsets.Key{Stream: config.Cursor.Link.Stream, Reader: config.Name},
		cursor: cursor.New(config.Cursor), assembler: split.Assembler{Limits: config.Split},
	}
	if config.Store != nil {
		p.keeper = checkpoint.NewKeeper(config.Store, p.key, &p.progress, config.Manual)
		p.keeper.Transport, p.keeper.FromFirst = config.Cursor.Transport, config.Cursor.From.Kind == cursor.AtFirst
	}
	if config.Crashes != nil {
		p.keeper.Crashes = config.Crashes.Record
	}
	return p
}

// Stream returns the name of the stream or partition.
func (p *Partition) Stream() string { return p.key.Stream }

// Keeper returns the keeper of the checkpoint, or nil if there is no store.
func (p *Partition) Keeper() *checkpoint.Keeper { return p.keeper }

func (p *Partition) savesItself() bool { return p.keeper != nil && !p.config.Manual }

// Activate loads the checkpoint, fixes the start and the stop, and subscribes.
func (p *Partition) Activate(ctx context.Context) (err error) {
	var (
		stored    *offsets.Checkpoint
		unchanged bool
	)
	if p.keeper != nil {
		if stored, unchanged, err = p.keeper.Load(ctx, true); err != nil {
			return err
		}
	}
	// If nobody else has been here since, what this reader knows is more recent.
	if !unchanged || !p.placed || p.config.Manual {
		p.progress.SetTarget(nil)
		err = p.place(ctx, stored)
		p.placed = err == nil
	}
	if p.config.Crashes.Start(stored) && err == nil {
		// Without an answer the search is only longer.
		if end, err := p.config.Cursor.Transport.End(ctx, p.Stream()); err == nil {
			p.config.Crashes.SearchBefore(end.Next)
		}
	}
	p.progress.SetActive(err == nil)
	return err
}

func (p *Partition) place(ctx context.Context, stored *offsets.Checkpoint) error {
	start, err := p.cursor.Place(ctx, stored)
	if err == nil && stored == nil && p.keeper != nil {
		err = p.keeper.SaveStart(ctx, start)
	}
	if err != nil {
		return err
	}
	if stored == nil && p.cursor.AtStop() && p.config.Cursor.From.Kind == cursor.Unset {
		p.config.Log.Warn("runnel: the reader has nothing to read, since it has an Until, and From is Next by default; " +
			"to read what the stream holds, set From to streams.First(), and delete the checkpoint that a named reader now has")
	}
	p.startAt(start)
	return p.cursor.Connect(ctx)
}

func (p *Partition) startAt(start offsets.Checkpoint) {
	p.forget()
	p.progress.Reset(start, p.cursor.AtStop())
	p.start, p.unsaved = checkpoint.PlaceOf(start), 0
}

// forget drops the place, and all that was fetched from it on.
func (p *Partition) forget() {
	p.assembler.Reset()
	p.bundles.Close()
	p.fetched, p.pending, p.unpacked, p.placed = nil, nil, nil, false
}

// Consume repeats step until it fails or ctx ends, and returns the error of the
// step or of a save. A step handles some of the pending messages.
func (p *Partition) Consume(ctx context.Context, step func() error) error {
	defer p.report()
	p.startAtTarget()
	stopWatching := wake.Go(ctx, p.cursor.Watch)
	defer stopWatching()
	for ctx.Err() == nil {
		if err := step(); err != nil {
			return err
		}
		if err := p.account(ctx); err != nil {
			return err
		}
	}
	return nil
}

// account reports the handled messages, and saves if there are enough of them.
func (p *Partition) account(ctx context.Context) error {
	p.report()
	if p.keeper != nil && p.keeper.Superseded() { // at a commit, whose caller may go on
		return offsets.ErrFenced
	}
	if p.savesItself() && p.unsaved >= p.config.CommitEvery {
		ctx := waiting.WithLog(ctx, p.config.Log, "reading", "is paused", "unsaved_limit", p.config.CommitEvery)
		if err := retry.Forever(ctx, func() error { return p.Save(ctx) }); err != nil {
			return err
		}
		p.unsaved = 0
	}
	return nil
}

// Save tries once to store all that is handled, unless that is left to commits, and the
// record of crashes.
func (p *Partition) Save(ctx context.Context) error {
	if !p.savesItself() && p.config.Crashes == nil {
		return nil
	}
	return p.keeper.Save(ctx)
}

// SaveOnTime runs until ctx ends or a save fails for good. Its clock is its own, so
// no pattern of traffic can put a save off. With nothing to save, it checks that the
// checkpoint is still this reader's.
func (p *Partition) SaveOnTime(ctx context.Context) error {
	if p.keeper == nil {
		return nil
	}
	if p.savesItself() {
		ctx = waiting.WithLog(ctx, p.config.Log, "reading", "goes on", "unsaved_limit", p.config.CommitEvery)
	}
	if err := retry.Forever(ctx, func() error { return p.keeper.Claim(ctx) }); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	ticker := time.NewTicker(p.config.CommitInterval)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		var err error
		if p.savesItself() {
			err = p.keeper.Save(ctx)
		}
		if err == nil {
			err = p.keeper.Check(ctx)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, transport.ErrUnavailable):
			p.config.OnError(err)
			if !failing {
				p.config.Log.Warn("runnel: cannot save the checkpoint for now", "reading", "goes on", "unsaved_limit", p.config.CommitEvery, "error", err)
			}
		case err != nil:
			return err
		}
		failing = err != nil
	}
}

// Disconnect ends the link of a partition that is being handed over. The next save tells
// of a clean stop.
func (p *Partition) Disconnect() {
	p.cursor.Disconnect()
	p.config.Crashes.Stop()
}

// Deactivate frees what a standby has no use for. With keepPlace it keeps its
// place, which may be ahead of the checkpoint, for the next Activate.
func (p *Partition) Deactivate(ctx context.Context, keepPlace bool) error {
	p.progress.SetActive(false)
	if !keepPlace {
		p.forget()
	}
	return checkpoint.Release(ctx, p.config.Store, p.key)
}

// Close ends the link and, with save, stores the checkpoint of an active partition.
func (p *Partition) Close(ctx context.Context, save bool) (err error) {
	p.cursor.Close()
	p.config.Crashes.Stop()
	if p.keeper == nil {
		return nil
	}
	if save && p.progress.State().Active {
		err = retry.Forever(ctx, func() error { return p.Save(ctx) })
	}
	p.progress.SetActive(false)
	return errors.Join(err, checkpoint.Release(ctx, p.config.Store, p.key))
}
