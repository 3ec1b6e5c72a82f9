package sqlstore_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// begin starts a transaction that rolls back when the test's context ends.
func begin(t *testing.T, db *sql.DB, isolation sql.IsolationLevel) *sql.Tx {
	tx, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: isolation})
	require.NoError(t, err)
	return tx
}

func testSaveTx(t *testing.T, dsn string) {
	f := newFixture(t, dsn)
	move := offsets.Move{Key: f.key}
	for next := range uint64(2) {
		move.To = offsets.Checkpoint{Next: next}
		for _, end := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit} {
			tx := begin(t, f.db, sql.LevelDefault)
			require.NoError(t, f.SaveTx(t.Context(), tx, move))
			require.NoError(t, end(tx))
		}
		got, err := f.Load(t.Context(), f.key)
		require.NoError(t, err)
		assert.Equal(t, move.To, got)

		tx := begin(t, f.db, sql.LevelDefault)
		require.ErrorIs(t, f.SaveTx(t.Context(), tx, move), offsets.ErrFenced, "the work would be done twice")
		require.NoError(t, tx.Rollback())
		move.From = &got
	}
	require.NoError(t, f.Delete(t.Context(), f.key))
	assert.ErrorIs(t, f.SaveTx(t.Context(), begin(t, f.db, sql.LevelDefault), move), offsets.ErrFenced)
}

func testSaveTxRace(t *testing.T, dsn string) {
	for name, race := range map[string]struct {
		isolation sql.IsolationLevel
		endFirst  func(*sql.Tx) error
		want      error
	}{
		"first commits":    {sql.LevelReadCommitted, (*sql.Tx).Commit, offsets.ErrFenced},
		"first rolls back": {sql.LevelReadCommitted, (*sql.Tx).Rollback, nil},
		"serializable":     {sql.LevelSerializable, (*sql.Tx).Commit, transport.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, dsn)
			move := offsets.Move{Key: f.key}
			// The first round races to insert the row, and the second to update it.
			for next := range uint64(2) {
				move.To = offsets.Checkpoint{Next: next}
				first, second := begin(t, f.db, race.isolation), begin(t, f.db, race.isolation)
				require.NoError(t, f.SaveTx(t.Context(), first, move))
				outcome := saveBlocked(t, f, second, move)
				require.NoError(t, race.endFirst(first))
				require.ErrorIs(t, <-outcome, race.want)
				if race.want == nil {
					require.NoError(t, second.Commit())
				} else {
					require.NoError(t, second.Rollback())
				}
				got, err := f.Load(t.Context(), f.key)
				require.NoError(t, err)
				assert.Equal(t, move.To, got)
				move.From = &got
			}
		})
	}
}

// saveBlocked starts a SaveTx, and returns once it waits for another transaction.
func saveBlocked(t *testing.T, f fixture, tx *sql.Tx, move offsets.Move) <-chan error {
	var backend int
	require.NoError(t, tx.QueryRow("SELECT pg_backend_pid()").Scan(&backend))
	outcome := make(chan error, 1)
	go func() { outcome <- f.SaveTx(t.Context(), tx, move) }()
	require.Eventually(t, func() (blocked bool) {
		err := f.db.QueryRow("SELECT cardinality(pg_blocking_pids($1)) > 0", backend).Scan(&blocked)
		return err == nil && blocked
	}, time.Minute, 5*time.Millisecond)
	return outcome
}

func testSaveTxCut(t *testing.T, dsn string) {
	f := newFixture(t, dsn)
	proxy := faultproxy.New(t, parseURL(t, dsn).Host)
	tx := begin(t, connect(t, proxy.URL(dsn)), sql.LevelDefault)
	proxy.Cut()
	// The second call finds the connection already known to be dead.
	for range 2 {
		assert.ErrorIs(t, f.SaveTx(t.Context(), tx, offsets.Move{Key: f.key}), transport.ErrUnavailable)
	}
}
