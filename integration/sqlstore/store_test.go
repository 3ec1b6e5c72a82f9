package sqlstore_test

import (
	"crypto/rand"
	"database/sql"
	"strings"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testdb"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/offsetstest"
	"github.com/runnel/runnel/offsets/sqlstore"
	"github.com/runnel/runnel/transport"
)

var _ offsets.Swapper = (*sqlstore.Store)(nil)

func TestStore(t *testing.T) {
	dsn := testdb.Postgres(t)
	for name, test := range map[string]func(*testing.T, string){
		"Suite":             testSuite,
		"Format":            testFormat,
		"ForeignRecords":    testForeignRecords,
		"CreateTableRace":   testCreateTableRace,
		"SaveTx":            testSaveTx,
		"SaveTxRace":        testSaveTxRace,
		"SaveTxCut":         testSaveTxCut,
		"PassingFailures":   testPassingFailures,
		"Failover":          testFailover,
		"ServerTimeout":     testServerTimeout,
		"SilentServer":      testSilentServer,
		"PermanentFailures": testPermanentFailures,
	} {
		t.Run(name, func(t *testing.T) { test(t, dsn) })
	}
}

// fixture is a store with a table of its own.
type fixture struct {
	*sqlstore.Store
	db    *sql.DB
	table string
	key   offsets.Key
}

func newFixture(t *testing.T, dsn string) fixture {
	f := fixture{db: connect(t, dsn), key: offsets.Key{Stream: "events", Reader: "billing"}}
	f.table = newTableName(t, f.db)
	f.Store = newStore(t, f.db, f.table)
	require.NoError(t, f.CreateTable(t.Context()))
	return f
}

func (f fixture) record(t *testing.T) (record string) {
	require.NoError(t, f.db.QueryRow("SELECT record FROM "+f.table).Scan(&record))
	return record
}

func connect(t *testing.T, dsn string) *sql.DB {
	db, err := sql.Open("pgx", dsn)
	require.NoError(t, err)
	db.SetMaxIdleConns(8)
	t.Cleanup(func() { db.Close() })
	return db
}

func newTableName(t *testing.T, db *sql.DB) string {
	table := "public.runnel_" + strings.ToLower(rand.Text())
	t.Cleanup(func() {
		_, err := db.Exec("DROP TABLE IF EXISTS " + table)
		assert.NoError(t, err)
	})
	return table
}

func newStore(t *testing.T, db *sql.DB, table string) *sqlstore.Store {
	store, err := sqlstore.New(db, sqlstore.Config{Table: table})
	require.NoError(t, err)
	return store
}

func TestNewChecksItsArguments(t *testing.T) {
	db := connect(t, "")
	for _, table := range []string{"", "order", "app.checkpoints_2", strings.Repeat("t", 63)} {
		_, err := sqlstore.New(db, sqlstore.Config{Table: table})
		assert.NoError(t, err, table)
	}
	for _, table := range []string{"Upper", "2nd", "a.b.c", "a.", `a"b`, "a; b", "a\n", strings.Repeat("t", 64)} {
		_, err := sqlstore.New(db, sqlstore.Config{Table: table})
		assert.ErrorIs(t, err, transport.ErrInvalidConfig, table)
	}
	_, err := sqlstore.New(nil, sqlstore.Config{})
	assert.ErrorIs(t, err, transport.ErrInvalidConfig)
}

func testSuite(t *testing.T, dsn string) {
	offsetstest.Run(t, func(t *testing.T) offsetstest.Fixture {
		return offsetstest.Fixture{Store: newFixture(t, dsn).Store, Whole: true}
	})
}

func testFormat(t *testing.T, dsn string) {
	f := newFixture(t, dsn)
	require.NoError(t, f.Save(t.Context(), offsets.Key{Stream: "é/v 1", Reader: "5%\x00\xff"}, offsets.Checkpoint{Next: 42}))
	var got [4]string
	row := f.db.QueryRow("SELECT stream, reader, record, record::json->>'next' FROM " + f.table)
	require.NoError(t, row.Scan(&got[0], &got[1], &got[2], &got[3]))
	assert.Equal(t, [4]string{"é/v 1", "5%25%00%FF", `{"v":1,"next":42}`, "42"}, got)
}

func testForeignRecords(t *testing.T, dsn string) {
	f := newFixture(t, dsn)
	require.NoError(t, f.Save(t.Context(), f.key, offsets.Checkpoint{}))
	overwrite := func(record string) {
		_, err := f.db.Exec("UPDATE "+f.table+" SET record = $1", record)
		require.NoError(t, err)
	}
	move := offsets.Move{Key: f.key, From: &offsets.Checkpoint{Next: 1}, To: offsets.Checkpoint{Next: 2}}

	overwrite(`{"next": 1, "v": 1, "note": "by hand"}`)
	require.NoError(t, f.Swap(t.Context(), move))
	assert.Equal(t, `{"v":1,"next":2}`, f.record(t))

	for _, record := range []string{"", "{", `{"v":2,"next":1}`} {
		overwrite(record)
		_, err := f.Load(t.Context(), f.key)
		assert.ErrorIs(t, err, offsets.ErrBadRecord)
		assert.ErrorIs(t, f.Swap(t.Context(), move), offsets.ErrBadRecord)
		assert.Equal(t, record, f.record(t))
	}
}

func testCreateTableRace(t *testing.T, dsn string) {
	db := connect(t, dsn)
	for range 20 {
		store := newStore(t, db, newTableName(t, db))
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() {
				assert.NoError(t, store.CreateTable(t.Context()))
				assert.NoError(t, store.Save(t.Context(), offsets.Key{}, offsets.Checkpoint{}))
			})
		}
		group.Wait()
	}
}
