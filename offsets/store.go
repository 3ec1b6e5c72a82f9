// Package offsets keeps the place of named readers, which is a [Checkpoint].
//
// The default [Store] is a small stream on the broker, which both protocols can
// reach. This package also has stores in memory, in files and in the broker's
// own offset tracking; packages redisstore and sqlstore have the others.
//
// A store of your own should keep the whole Checkpoint, as its JSON does, because
// Concurrency, MaxCrashes and pipes rely on its other fields. It should also be a
// [Swapper]. Package offsetstest checks it.
package offsets

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/internal/sidestream"
)

// Key names one reader's place in one stream or partition.
type Key struct {
	Stream string
	Reader string
}

// Checkpoint is a reader's place. Checkpoint{Next: n} makes it resume at offset
// n. Checkpoints can be compared with ==.
type Checkpoint struct {
	// Next is the offset where reading resumes.
	Next uint64
	// Fingerprint identifies the last message passed, so that a stream that was
	// deleted and created again is noticed. Zero means that it is not known.
	Fingerprint uint64
	// Passed is zero unless Next is held back at a split message that is not yet
	// complete. Then the messages below Passed are not delivered again.
	Passed uint64
	// Index is zero unless reading stopped inside a bundle, which lies at Next or,
	// if that is set, at Passed. Then its messages below Index are not delivered again.
	// A store that drops it still resumes exactly, as Fingerprint has a copy.
	Index int
	// Since is zero unless the stream only seemed empty when the reader started
	// at its end. Then reading resumes at this time, in whole seconds and UTC.
	Since time.Time
	// Ahead is empty unless some later messages are handled already, as they can be with
	// Concurrency. It lists those, so that they are not delivered again.
	Ahead string
	// Crashes is zero unless the reader has MaxCrashes.
	Crashes Crashes
	// Note belongs to a store that wraps another, as a pipe's does. A checkpoint that is
	// set by hand has none, which tells that store of a rewind.
	Note string
}

// Crashes is what a reader stores to find a message that kills its process.
type Crashes struct {
	// Starts counts the starts since the reader last stopped cleanly or ran well.
	Starts int `json:"starts,omitempty"`
	// Offset and Index are the message that the reader was about to handle, and Calls
	// counts the handler's calls for it that did not return.
	Offset uint64 `json:"offset,omitempty"`
	Index  int    `json:"index,omitempty"`
	Calls  int    `json:"calls,omitempty"`
}

var (
	// ErrNoCheckpoint is a key that has nothing stored.
	ErrNoCheckpoint = errors.New("no checkpoint")
	// ErrFenced is a checkpoint that someone else moved: another instance of the
	// reader, or a rewind.
	ErrFenced = errors.New("checkpoint was moved by someone else")
	// ErrErased is a checkpoint in the default store that a retention policy on the
	// broker has removed. Saving or deleting the checkpoint ends the error.
	ErrErased = sidestream.ErrErased
	// ErrBadRecord is stored data that is damaged, or from a newer release.
	ErrBadRecord = errors.New("unreadable checkpoint record")
)

// Store keeps checkpoints. It is safe for concurrent use, and does not retry.
// Readers try a failed call again only if its error wraps
// transport.ErrUnavailable.
type Store interface {
	// Load returns the last checkpoint saved, or ErrNoCheckpoint.
	Load(ctx context.Context, key Key) (Checkpoint, error)
	// Save replaces the checkpoint, even by an earlier one.
	Save(ctx context.Context, key Key, checkpoint Checkpoint) error
	// Delete forgets the checkpoint. It succeeds if there is none.
	Delete(ctx context.Context, key Key) error
}

// Move is a change of checkpoint that is valid only if nobody else made one.
type Move struct {
	Key Key
	// From is what the store must hold, or nil if it must hold nothing.
	From *Checkpoint
	To   Checkpoint
}

// Swapper is a Store that can compare and set. Readers prefer Swap to Save, so
// that an old instance cannot undo the work of its successor.
type Swapper interface {
	// Swap makes the move, or fails with ErrFenced. It also succeeds if the
	// store already holds move.To, so that it is safe to repeat.
	Swap(ctx context.Context, move Move) error
}

// Claimer is a Store that can pass a key from one holder to the next. A reader claims
// a partition when it starts there, so that the reader before it is fenced at once,
// and not only when the checkpoint has moved.
type Claimer interface {
	Store
	Swapper
	// Claim is Load that also makes Swap fail with ErrFenced for everyone else who
	// has claimed the key.
	Claim(ctx context.Context, key Key) (Checkpoint, error)
}

// Checker is a Claimer that can tell cheaply whether a claim still holds. A reader asks it
// while it has nothing to save, so that an idle or stuck one gives way too.
type Checker interface {
	// Check fails with ErrFenced if a Swap from held would.
	Check(ctx context.Context, key Key, held Checkpoint) error
}

// Peeker is a Store whose Load writes, with a way for observers to avoid that.
type Peeker interface {
	// Peek is Load without writing. Its answer may trail.
	Peek(ctx context.Context, key Key) (Checkpoint, error)
}

// Releaser is a Store that holds something for each key in use.
type Releaser interface {
	// Release finishes the work for a key that a reader has stopped using, and
	// frees what it held even if it fails. The key can be used again.
	Release(ctx context.Context, key Key) error
}
