package offsets

import (
	"context"
	"errors"
	"sync"

	"github.com/runnel/runnel/internal/sidename"
)

// withNotices makes readers give way to changes by hand, in a store that cannot compare and
// set. Each such change first leaves a notice under a second key. A reader looks there before
// and after it saves, and if the two have crossed, it makes the other change again.
//
// It does not fence one reader from another.
type withNotices struct {
	Store
	claims sync.Map // of the notice's number at the claim, by Key
}

// notice tells of the latest change by hand. Its number is 0 if there was none.
type notice struct {
	number          uint64
	to              Checkpoint
	deleted, making bool
}

// A notice is stored as its checkpoint, with the rest in the high bits of Next. The broker's
// tracking keeps nothing else, and retention spares so high a number. This is a stored format.
const (
	noticeDeleted = 1 << 47
	noticeMaking  = 1 << 48
	noticeNumber  = 1 << 49 // its lowest bit
	noticeFlag    = 1 << 62
)

func noticeKey(key Key) Key {
	return Key{Stream: key.Stream, Reader: sidename.For("moved", key.Stream, key.Reader)}
}

func (s *withNotices) notice(ctx context.Context, key Key) (notice, error) {
	c, err := s.Load(ctx, noticeKey(key))
	if errors.Is(err, ErrNoCheckpoint) {
		return notice{}, nil
	}
	n := notice{c.Next % noticeFlag / noticeNumber, c, c.Next&noticeDeleted != 0, c.Next&noticeMaking != 0}
	n.to.Next %= noticeDeleted
	return n, err
}

func (s *withNotices) post(ctx context.Context, key Key, n notice) error {
	c := n.to
	c.Next = noticeFlag | n.number*noticeNumber | min(c.Next, noticeDeleted-1)
	if n.deleted {
		c.Next |= noticeDeleted
	}
	if n.making {
		c.Next |= noticeMaking
	}
	return s.Store.Save(ctx, noticeKey(key), c)
}

func (s *withNotices) apply(ctx context.Context, key Key, n notice) error {
	if n.deleted {
		return s.Store.Delete(ctx, key)
	}
	return s.Store.Save(ctx, key, n.to)
}

func (s *withNotices) finish(ctx context.Context, key Key, n notice) error {
	if err := s.apply(ctx, key, n); err != nil {
		return err
	}
	n.making = false
	return s.post(ctx, key, n)
}

func (s *withNotices) change(ctx context.Context, key Key, n notice) error {
	last, err := s.notice(ctx, key)
	if err != nil && !errors.Is(err, ErrBadRecord) {
		return err
	}
	n.number, n.making = last.number%(noticeFlag/noticeNumber-1)+1, true
	if err := s.post(ctx, key, n); err != nil {
		return err
	}
	return s.finish(ctx, key, n)
}

// Save is a change by hand.
func (s *withNotices) Save(ctx context.Context, key Key, checkpoint Checkpoint) error {
	return s.change(ctx, key, notice{to: checkpoint})
}

// Delete leaves no notice if there is no checkpoint, as a running reader has one.
func (s *withNotices) Delete(ctx context.Context, key Key) error {
	if _, cannot := s.Store.(*Server); cannot {
		return s.Store.Delete(ctx, key)
	}
	if _, err := s.Load(ctx, key); errors.Is(err, ErrNoCheckpoint) {
		return nil
	}
	return s.change(ctx, key, notice{deleted: true})
}

// Claim finishes a change that is half made, which would otherwise not fence this reader.
func (s *withNotices) Claim(ctx context.Context, key Key) (Checkpoint, error) {
	n, err := s.notice(ctx, key)
	if err == nil && n.making {
		err = s.finish(ctx, key, n)
	}
	if err != nil {
		return Checkpoint{}, err
	}
	s.claims.Store(key, n.number)
	return s.Load(ctx, key)
}

// Check implements [Checker].
func (s *withNotices) Check(ctx context.Context, key Key, _ Checkpoint) error {
	_, err := s.check(ctx, key)
	return err
}

func (s *withNotices) check(ctx context.Context, key Key) (notice, error) {
	n, err := s.notice(ctx, key)
	if number, claimed := s.claims.Load(key); err == nil && claimed && number != n.number {
		err = ErrFenced
	}
	return n, err
}

// Swap is a reader's save after a claim, and otherwise a change by hand.
func (s *withNotices) Swap(ctx context.Context, move Move) error {
	if _, claimed := s.claims.Load(move.Key); !claimed {
		return s.swapByHand(ctx, move)
	}
	if _, err := s.check(ctx, move.Key); err != nil {
		return err
	}
	saveErr := s.Store.Save(ctx, move.Key, move.To) // which may have landed even if it failed
	n, err := s.check(ctx, move.Key)
	if errors.Is(err, ErrFenced) {
		return errors.Join(err, s.apply(ctx, move.Key, n))
	}
	return errors.Join(saveErr, err)
}

func (s *withNotices) swapByHand(ctx context.Context, move Move) error {
	held, err := s.Load(ctx, move.Key)
	found := err == nil
	switch {
	case !found && !errors.Is(err, ErrNoCheckpoint):
		return err
	case !found && move.From == nil, found && (held == move.To.inUTC() || move.From != nil && held == move.From.inUTC()):
		return s.Save(ctx, move.Key, move.To)
	}
	return ErrFenced
}
