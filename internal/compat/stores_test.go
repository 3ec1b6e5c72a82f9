package compat_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/redisstore"
	"github.com/runnel/runnel/offsets/sqlstore"
)

func requireLoads(t *testing.T, r records, store offsets.Store) {
	t.Helper()
	got, err := store.Load(t.Context(), offsets.Key{Stream: r.source(t), Reader: readerName})
	require.NoError(t, err)
	require.Equal(t, offsets.Checkpoint{Next: 2, Fingerprint: 0x9a0267ee83a56a17}, got)
}

func TestCheckpointInAFile(t *testing.T) {
	forEachRun(t, func(t *testing.T, r records) {
		dir := t.TempDir()
		for name, content := range r.Files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
		requireLoads(t, r, offsets.NewFile(dir))
		requireResumes(t, r.load(t, r.source(t)), r.source(t), offsets.NewFile(dir))
	})
}

// redisKeys is a Redis client that can only get the keys it was given.
type redisKeys struct {
	redis.UniversalClient
	values map[string]string
}

func (r redisKeys) Get(_ context.Context, key string) *redis.StringCmd {
	if value, found := r.values[key]; found {
		return redis.NewStringResult(value, nil)
	}
	return redis.NewStringResult("", redis.Nil)
}

func TestCheckpointInRedis(t *testing.T) {
	forEachRun(t, func(t *testing.T, r records) {
		requireLoads(t, r, redisstore.New(redisKeys{values: r.Redis}, redisstore.Config{}))
	})
}

// sqlRows is a database driver that can only select a record by its key.
type sqlRows []struct{ Table, Stream, Reader, Record string }

func (s sqlRows) Connect(context.Context) (driver.Conn, error) { return s, nil }
func (sqlRows) Driver() driver.Driver                          { return nil }
func (sqlRows) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (sqlRows) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (sqlRows) Close() error                                   { return nil }

func (s sqlRows) QueryContext(_ context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	var selected sqlResult
	for _, row := range s {
		if strings.Contains(query, `"`+row.Table+`"`) && args[0].Value == row.Stream && args[1].Value == row.Reader {
			selected = append(selected, row.Record)
		}
	}
	return &selected, nil
}

type sqlResult []string

func (*sqlResult) Columns() []string { return []string{"record"} }
func (*sqlResult) Close() error      { return nil }

func (r *sqlResult) Next(row []driver.Value) error {
	if len(*r) == 0 {
		return io.EOF
	}
	row[0], *r = (*r)[0], (*r)[1:]
	return nil
}

func TestCheckpointInSQL(t *testing.T) {
	forEachRun(t, func(t *testing.T, r records) {
		db := sql.OpenDB(r.SQL)
		defer db.Close()
		store, err := sqlstore.New(db, sqlstore.Config{})
		require.NoError(t, err)
		requireLoads(t, r, store)
	})
}
