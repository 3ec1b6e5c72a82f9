package faults_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testdb"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/sqlstore"
	"github.com/runnel/runnel/streams"
)

func TestProjectionThroughKills(t *testing.T) {
	t.Parallel()
	projectionTrial(t, 5)
}

// A projection adds a row for each message. The table has no constraint that
// could hide a second one.
type projection struct {
	DSN, Table string
}

func (p projection) open() (*sql.DB, *sqlstore.Store, error) {
	db, err := sql.Open("pgx", p.DSN)
	if err != nil {
		return nil, nil, err
	}
	store, err := sqlstore.New(db, sqlstore.Config{Table: p.Table + "_checkpoints"})
	return db, store, err
}

func projectorConfig(store offsets.Store) streams.ReaderConfig {
	return streams.ReaderConfig{Name: "projector", From: streams.First(), Store: store, ManualCommit: true}
}

func (p projection) run(ctx context.Context, client *streams.Client, stream string) error {
	db, store, err := p.open()
	if err != nil {
		return err
	}
	defer db.Close()
	reader, err := client.NewReader(ctx, stream, projectorConfig(store))
	if err != nil {
		return err
	}
	return p.project(ctx, db, store, reader)
}

func (p projection) project(ctx context.Context, db *sql.DB, store *sqlstore.Store, reader *streams.Reader) error {
	return reader.RunBatches(ctx, streams.BatchConfig{MaxMessages: 7}, func(ctx context.Context, batch []*streams.Message) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		for _, m := range batch {
			if _, err := tx.ExecContext(ctx, "INSERT INTO "+p.Table+" (number) VALUES ($1)", numberOf(m)); err != nil {
				return err
			}
		}
		return reader.CommitWith(ctx, batch[len(batch)-1], func(ctx context.Context, move offsets.Move) error {
			if err := store.SaveTx(ctx, tx, move); err != nil {
				return err
			}
			return tx.Commit()
		})
	})
}

func (p projection) applied(t *testing.T, db *sql.DB) tally {
	rows, err := db.QueryContext(t.Context(), "SELECT number FROM "+p.Table+" ORDER BY id")
	require.NoError(t, err)
	defer rows.Close()
	var a audit
	for rows.Next() {
		var n uint64
		require.NoError(t, rows.Scan(&n))
		a.count(n)
	}
	require.NoError(t, rows.Err())
	return a.tally()
}

func projectionTrial(t *testing.T, kills int) {
	const backlog = 500
	dsn := testdb.Postgres(t)
	onBoth(t, func(t *testing.T, via protocol) {
		s, random := newStream(t), seeded(t)
		p := projection{DSN: dsn, Table: strings.ToLower(strings.ReplaceAll(s.name, "-", "_"))}
		db, store, err := p.open()
		require.NoError(t, err)
		defer db.Close()
		require.NoError(t, store.CreateTable(t.Context()))
		_, err = db.ExecContext(t.Context(), fmt.Sprintf("CREATE TABLE %s (id bigserial, number bigint)", p.Table))
		require.NoError(t, err)

		// It loads the checkpoint now, and wakes when others have moved that on.
		old := s.reader(t, dial(t, via.url()), projectorConfig(store))

		var total uint64
		runUntil := func(number uint64) *child {
			c := startChild(t, job{URL: via.url(), Stream: s.name, Project: &p})
			await(t, "the projection to advance", func() bool {
				c.requireRunning(t)
				return p.applied(t, db).Highest >= number
			})
			return c
		}
		midway := 0
		for round := range kills {
			done := p.applied(t, db).Highest
			s.fillWith(t, streams.ProducerConfig{Bundle: round%2 == 0}, total+1, done+backlog)
			total = done + backlog
			c := runUntil(done + 1)
			time.Sleep(time.Duration(random.IntN(10_000)) * time.Microsecond)
			c.kill(t)
			if p.applied(t, db).Highest < total {
				midway++
			}
		}
		assert.Positive(t, midway, "kills that interrupted work")

		require.ErrorIs(t, p.project(limited(t, patience), db, store, old), streams.ErrFenced)
		runUntil(total).kill(t)
		applied := p.applied(t, db)
		t.Logf("applied %+v through %d kills, %d of them with work left", applied, kills, midway)
		assert.Equal(t, exactly(total), applied)
	})
}
