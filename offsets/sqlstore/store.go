// Package sqlstore keeps readers' checkpoints in PostgreSQL, through
// database/sql and a driver of your choice. With [Store.SaveTx], a reader's
// place commits together with the rows that it wrote, so that each message takes
// effect exactly once.
//
// [Store.CreateTable], or a migration of your own, makes the table:
//
//	CREATE TABLE runnel_checkpoints (
//		stream text NOT NULL,
//		reader text NOT NULL,
//		record text NOT NULL,
//		PRIMARY KEY (stream, reader)
//	)
//
// The record is that of [offsets.Checkpoint.MarshalJSON], so
// record::json->>'next' is the offset where a reader resumes. In the two names,
// a percent sign, a NUL and any byte that is not UTF-8 are written as %XX. The
// store needs SELECT, INSERT, UPDATE and DELETE on the table.
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/internal/spelling"
	"github.com/runnel/runnel/transport"
)

// Config holds the settings of a Store. The zero value is ready to use.
type Config struct {
	// Table is "name" or "schema.name", in lower-case letters, digits and
	// underscores. It is "runnel_checkpoints" by default. Readers of different
	// brokers or virtual hosts need different tables.
	Table string
}

// Store is an [offsets.Store] and [offsets.Swapper] in a table.
type Store struct {
	db    *sql.DB
	table string // quoted
}

// New returns a store that uses db, which stays the caller's to close. It does
// not connect, and fails only with [transport.ErrInvalidConfig].
func New(db *sql.DB, config Config) (*Store, error) {
	if db == nil {
		return nil, fmt.Errorf("sqlstore: %w: the database is nil", transport.ErrInvalidConfig)
	}
	table, err := quoteTable(cmp.Or(config.Table, "runnel_checkpoints"))
	if err != nil {
		return nil, err
	}
	return &Store{db: db, table: table}, nil
}

// CreateTable creates the table unless it exists. Several processes may call it
// at once.
func (s *Store) CreateTable(ctx context.Context) error {
	create := `CREATE TABLE IF NOT EXISTS ` + s.table +
		` (stream text NOT NULL, reader text NOT NULL, record text NOT NULL, PRIMARY KEY (stream, reader))`
	_, err := s.db.ExecContext(ctx, create)
	switch sqlState(err) {
	case uniqueViolation, duplicateTable, duplicateObject:
		// IF NOT EXISTS did not see another process's table, which is committed by now.
		_, err = s.db.ExecContext(ctx, create)
	}
	if err != nil {
		return fmt.Errorf("sqlstore: create table %s: %w", s.table, classify(ctx, err))
	}
	return nil
}

// Load implements [offsets.Store].
func (s *Store) Load(ctx context.Context, key offsets.Key) (checkpoint offsets.Checkpoint, err error) {
	record, err := s.row(s.db, key).read(ctx)
	if errors.Is(err, sql.ErrNoRows) {
		return checkpoint, offsets.ErrNoCheckpoint
	}
	if err == nil {
		err = checkpoint.UnmarshalJSON([]byte(record))
	}
	return checkpoint, s.describe(ctx, "load", key, err)
}

// Save implements [offsets.Store].
func (s *Store) Save(ctx context.Context, key offsets.Key, checkpoint offsets.Checkpoint) error {
	record, err := spelling.Encode(&checkpoint)
	if err == nil {
		err = s.onPrimary(ctx, key, func(r row) error { return r.write(ctx, record) })
	}
	return s.describe(ctx, "save", key, err)
}

// Delete implements [offsets.Store].
func (s *Store) Delete(ctx context.Context, key offsets.Key) error {
	return s.describe(ctx, "delete", key, s.onPrimary(ctx, key, func(r row) error { return r.delete(ctx) }))
}

// Swap implements [offsets.Swapper].
func (s *Store) Swap(ctx context.Context, move offsets.Move) error {
	err := s.onPrimary(ctx, move.Key, func(r row) error { return r.move(ctx, move.From, move.To) })
	if errors.Is(err, errAlreadyMoved) {
		return nil
	}
	return s.describe(ctx, "save", move.Key, err)
}

// SaveTx makes the move inside tx, so that it commits or rolls back with the
// caller's own writes. Call it from the function given to a reader's CommitWith,
// and roll back after any error.
//
// It fails with [offsets.ErrFenced] unless the row holds move.From. Unlike Swap
// it does so even if the row holds move.To: another transaction has then done
// this work. Of two that race, the second waits for the first to end. Above the
// isolation level READ COMMITTED the loser may get a serialization failure
// instead, as [transport.ErrUnavailable], and is fenced when it tries again.
func (s *Store) SaveTx(ctx context.Context, tx *sql.Tx, move offsets.Move) error {
	return s.describe(ctx, "save", move.Key, s.row(tx, move.Key).move(ctx, move.From, move.To))
}

// onPrimary runs a write. If the server refuses all writes, it closes a connection that
// leads there: after a failover the pool would keep using it, while a new one finds the
// new primary.
func (s *Store) onPrimary(ctx context.Context, key offsets.Key, write func(row) error) error {
	err := write(s.row(s.db, key))
	if sqlState(err) != readOnlyTransaction {
		return err
	}
	// The pool does not tell which connection that was, so try again on a known one.
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err = write(s.row(conn, key)); sqlState(err) != readOnlyTransaction {
		return err
	}
	_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // returns that error
	return fmt.Errorf("%w: %w", errNotPrimary, err)
}

// describe classifies a failure and says what failed. It returns nil for nil.
func (s *Store) describe(ctx context.Context, action string, key offsets.Key, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sqlstore: %s reader %q of %q in table %s: %w", action, key.Reader, key.Stream, s.table, classify(ctx, err))
}
