package streams

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

func (s *stalling) Alarm(context.Context) error {
	if s.blocked.Load() {
		return transport.ErrAlarm
	}
	return nil
}

// alarmScene has ten messages, a checkpoint at the third, and a client that an alarm blocks.
type alarmScene struct {
	t               *testing.T
	broker          *stalling
	blocked, direct *Client
	log             *logBuffer
}

var alarmRef = ReaderRef{Stream: "s", Name: "r"}

func inAlarm(t *testing.T, test func(*testing.T, alarmScene)) {
	synctest.Test(t, func(t *testing.T) {
		broker := memory.NewBroker()
		s := alarmScene{t: t, broker: &stalling{Transport: broker.Connect()}, direct: quietClient(t, broker.Connect())}
		s.blocked, s.log = loggingClient(t, s.broker)
		require.NoError(t, publishNamed(t, s.direct, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10).Close())
		require.NoError(t, s.direct.SetCheckpoint(t.Context(), alarmRef, Offset(2)))
		s.broker.blocked.Store(true)
		test(t, s)
	})
}

// read returns the offsets that come within ten seconds.
func (s alarmScene) read(reader *Reader) (offsets []uint64) {
	for m, err := range reader.Messages(briefly(s.t)) {
		if err == nil {
			offsets = append(offsets, m.Offset)
		}
	}
	return offsets
}

func (s alarmScene) clear() {
	s.broker.blocked.Store(false)
	time.Sleep(10 * time.Second)
}

func (s alarmScene) saved() uint64 {
	places, err := s.direct.Checkpoints(s.t.Context(), alarmRef)
	require.NoError(s.t, err)
	return places[0].Checkpoint.Next
}

func TestAReaderStartsInAnAlarmAndReadsAsFarAsItMay(t *testing.T) {
	inAlarm(t, func(t *testing.T, s alarmScene) {
		reader, err := s.blocked.NewReader(briefly(t), "s", ReaderConfig{Name: "r", CommitEvery: 3})
		require.NoError(t, err)
		assert.Equal(t, []uint64{2, 3, 4}, s.read(reader))
		log := s.log.String()
		assert.Contains(t, log, `reading="goes on"`)
		assert.Contains(t, log, `reading="is paused"`)
		s.clear()
		assert.Equal(t, []uint64{5, 6, 7, 8, 9}, s.read(reader))
		assert.EqualValues(t, 10, s.saved())
	})
}

func TestMaxCrashesDoesNotKeepAReaderFromStartingInAnAlarm(t *testing.T) {
	for _, crashes := range []offsets.Crashes{{}, {Starts: 1}} {
		inAlarm(t, func(t *testing.T, s alarmScene) {
			store := offsets.NewStream(s.direct.Transport())
			require.NoError(t, store.Save(t.Context(), offsets.Key{Stream: "s", Reader: "r"}, offsets.Checkpoint{Next: 2, Crashes: crashes}))
			reader, err := s.blocked.NewReader(briefly(t), "s", ReaderConfig{Name: "r", MaxCrashes: 2})
			require.NoError(t, err)
			assert.Len(t, s.read(reader), 8)
			assert.Contains(t, s.log.String(), "crashes are not counted")
			s.clear()
			assert.EqualValues(t, 10, s.saved())
		})
	}
}

func TestAStartThatACrashWouldMoveWaitsForTheAlarm(t *testing.T) {
	inAlarm(t, func(t *testing.T, s alarmScene) {
		_, err := s.blocked.NewReader(briefly(t), "s", ReaderConfig{Name: "new"})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Contains(t, s.log.String(), "during an alarm")
	})
}

func TestALateClaimFencesThePredecessorAndKeepsItsSave(t *testing.T) {
	for _, manual := range []bool{false, true} {
		inAlarm(t, func(t *testing.T, s alarmScene) {
			predecessor, err := s.direct.NewReader(t.Context(), "s", ReaderConfig{Name: "r", ManualCommit: true})
			require.NoError(t, err)
			require.Len(t, s.read(predecessor), 8)
			reader, err := s.blocked.NewReader(briefly(t), "s", ReaderConfig{Name: "r", Until: Offset(4), ManualCommit: manual})
			require.NoError(t, err)
			require.Len(t, s.read(reader), 3)
			require.NoError(t, predecessor.Commit(t.Context(), &Message{Stream: "s", Offset: 7}))

			s.clear()
			assert.ErrorIs(t, predecessor.Commit(t.Context(), &Message{Stream: "s", Offset: 9}), ErrFenced)
			require.NoError(t, reader.Commit(t.Context(), &Message{Stream: "s", Offset: 4}))
			require.NoError(t, reader.Close())
			assert.EqualValues(t, 8, s.saved())
		})
	}
}

func TestALateClaimDoesNotUndoARewind(t *testing.T) {
	inAlarm(t, func(t *testing.T, s alarmScene) {
		reader, err := s.blocked.NewReader(briefly(t), "s", ReaderConfig{Name: "r"})
		require.NoError(t, err)
		require.Len(t, s.read(reader), 8)
		require.NoError(t, s.direct.SetCheckpoint(t.Context(), alarmRef, Offset(1)))
		s.clear()
		assert.ErrorIs(t, reader.Run(t.Context(), nil), ErrFenced)
		require.NoError(t, reader.Close())
		assert.EqualValues(t, 1, s.saved())
	})
}
