package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/internal/spelling"
)

var errAlreadyMoved = fmt.Errorf("%w, to the same place", offsets.ErrFenced)

// executor is a *sql.DB, *sql.Conn or *sql.Tx.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// row runs the statements for one key.
type row struct {
	db             executor
	table          string
	stream, reader string
}

func (s *Store) row(db executor, key offsets.Key) row {
	return row{db: db, table: s.table, stream: escape(key.Stream), reader: escape(key.Reader)}
}

func (r row) read(ctx context.Context) (record string, err error) {
	err = r.db.QueryRowContext(ctx, `SELECT record FROM `+r.table+` WHERE stream = $1 AND reader = $2`, r.stream, r.reader).Scan(&record)
	return record, err
}

func (r row) write(ctx context.Context, record string) error {
	_, err := r.insert(ctx, record, `UPDATE SET record = excluded.record`)
	return err
}

func (r row) insert(ctx context.Context, record, onConflict string) (sql.Result, error) {
	return r.db.ExecContext(ctx,
		`INSERT INTO `+r.table+` (stream, reader, record) VALUES ($1, $2, $3) ON CONFLICT (stream, reader) DO `+onConflict,
		r.stream, r.reader, record)
}

func (r row) delete(ctx context.Context) error {
	_, err := r.db.ExecContext(ctx, `DELETE FROM `+r.table+` WHERE stream = $1 AND reader = $2`, r.stream, r.reader)
	return err
}

// replace writes record if the row holds expected, where "" stands for no row.
func (r row) replace(ctx context.Context, expected, record string) (replaced bool, err error) {
	var result sql.Result
	if expected == "" {
		result, err = r.insert(ctx, record, `NOTHING`)
	} else {
		result, err = r.db.ExecContext(ctx,
			`UPDATE `+r.table+` SET record = $3 WHERE stream = $1 AND reader = $2 AND record = $4`,
			r.stream, r.reader, record, expected)
	}
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows == 1, err
}

// move is a strict compare-and-set. If the row holds to rather than from, the
// ErrFenced that it returns is errAlreadyMoved.
func (r row) move(ctx context.Context, from *offsets.Checkpoint, to offsets.Checkpoint) error {
	fromRecord, err := spelling.Encode(from)
	if err != nil {
		return err
	}
	toRecord, err := spelling.Encode(&to)
	if err != nil {
		return err
	}
	// A record written by hand or by a later release may spell from otherwise.
	// The second round expects that spelling.
	expected := fromRecord
	for range 2 {
		if replaced, err := r.replace(ctx, expected, toRecord); err != nil || replaced {
			return err
		}
		held, err := r.read(ctx)
		if errors.Is(err, sql.ErrNoRows) {
			return offsets.ErrFenced
		}
		if err != nil {
			return err
		}
		switch meaning, err := spelling.Respell(held); {
		case err != nil:
			return err
		case meaning == fromRecord:
			expected = held
		case meaning == toRecord:
			return errAlreadyMoved
		default:
			return offsets.ErrFenced
		}
	}
	return offsets.ErrFenced
}
