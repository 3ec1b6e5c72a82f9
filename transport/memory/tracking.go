package memory

import "context"

// StoreOffset implements [transport.OffsetTracker]. As on a broker, retention
// erases a stored offset along with the message at that offset.
func (t *Transport) StoreOffset(ctx context.Context, stream, reader string, offset uint64) error {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	s, err := t.find(ctx, stream)
	if err != nil {
		return err
	}
	s.offsets[reader] = offset
	return nil
}

// QueryOffset implements [transport.OffsetTracker].
func (t *Transport) QueryOffset(ctx context.Context, stream, reader string) (offset uint64, found bool, err error) {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	s, err := t.find(ctx, stream)
	if err != nil {
		return 0, false, err
	}
	offset, found = s.offsets[reader]
	return offset, found, nil
}

// LastSequence implements [transport.SequenceTracker].
func (t *Transport) LastSequence(ctx context.Context, stream, producer string) (uint64, error) {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	s, err := t.find(ctx, stream)
	if err != nil {
		return 0, err
	}
	return s.sequences[producer], nil
}
