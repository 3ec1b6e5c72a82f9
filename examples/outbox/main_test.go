package main

import (
	"context"
	"crypto/rand"
	_ "embed"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/examples/internal/exampletest"
	"github.com/runnel/runnel/integration/testdb"
)

//go:embed schema.sql
var schema string

// asRelay makes the test binary run the example, in a process that can be killed.
const asRelay = "RUNNEL_TEST_AS_RELAY"

func TestMain(m *testing.M) {
	if os.Getenv(asRelay) != "" {
		main()
	}
	m.Run()
}

func TestRelay(t *testing.T) {
	dsn := testdb.Postgres(t)
	exampletest.OnBothProtocols(t, func(t *testing.T, target exampletest.Target) {
		o := newOutbox(t, dsn, target)
		want := o.killBetweenPublishAndDelete()
		want = append(want, o.commitOutOfOrder()...)
		want = append(want, o.killWhileBusy()...)
		require.Equal(t, want, target.Bodies(t))
	})
}

// Each scenario returns the bodies that it should add to the stream, in order.

func (o *outbox) killBetweenPublishAndDelete() []string {
	o.exec(`INSERT INTO outbox (body) VALUES ('in doubt')`)
	// This lock lets the row be numbered, but not deleted.
	release := o.hold(`SELECT FROM outbox FOR KEY SHARE`)
	kill := o.startRelay()
	const blocked = `FROM pg_stat_activity WHERE application_name = current_schema() AND wait_event_type = 'Lock'`
	o.await(`SELECT count(*) = 1 ` + blocked)
	kill()
	o.exec(`SELECT pg_terminate_backend(pid, 60000) ` + blocked)
	release()
	o.await(`SELECT count(*) = 1 FROM outbox`)
	require.Equal(o, []string{"in doubt"}, o.target.Bodies(o.T))
	return []string{"in doubt"}
}

func (o *outbox) commitOutOfOrder() []string {
	defer o.startRelay()()
	commit := o.hold(`INSERT INTO outbox (body) VALUES ('lower id')`)
	o.exec(`INSERT INTO outbox (body) VALUES ('higher id')`)
	o.await(drained)
	commit()
	o.await(drained)
	return []string{"higher id", "lower id"}
}

func (o *outbox) killWhileBusy() (bodies []string) {
	const kills, rows = 4, 1500
	for round := range kills {
		o.exec(`INSERT INTO outbox (body) SELECT n::text::bytea FROM generate_series($1::int, $2::int) n`, round*rows, (round+1)*rows-1)
		kill := o.startRelay()
		o.await(`SELECT count(*) < $1 FROM outbox`, rows)
		time.Sleep(time.Duration(round) * 3 * time.Millisecond) // to hit a different step each time
		kill()
	}
	defer o.startRelay()()
	o.await(drained)
	for n := range kills * rows {
		bodies = append(bodies, strconv.Itoa(n))
	}
	return bodies
}

const drained = `SELECT count(*) = 0 FROM outbox`

// outbox is the table, in a schema of its own.
type outbox struct {
	*testing.T
	target exampletest.Target
	schema string
	dsn    string
	db     *pgxpool.Pool
}

func newOutbox(t *testing.T, dsn string, target exampletest.Target) *outbox {
	o := &outbox{T: t, target: target, schema: "outbox_" + strings.ToLower(rand.Text()), dsn: dsn}
	config, err := pgxpool.ParseConfig(dsn)
	require.NoError(t, err)
	config.ConnConfig.RuntimeParams["search_path"] = o.schema
	o.db, err = pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(o.db.Close)
	o.exec("CREATE SCHEMA " + o.schema + ";" + schema)
	t.Cleanup(func() { o.exec("DROP SCHEMA " + o.schema + " CASCADE") })
	return o
}

func (o *outbox) exec(sql string, args ...any) {
	_, err := o.db.Exec(context.Background(), sql, args...)
	require.NoError(o, err)
}

// hold runs sql in a transaction that stays open.
func (o *outbox) hold(sql string) (commit func()) {
	tx, err := o.db.Begin(o.Context())
	require.NoError(o, err)
	o.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(o.Context(), sql)
	require.NoError(o, err)
	return func() { require.NoError(o, tx.Commit(o.Context())) }
}

func (o *outbox) await(sql string, args ...any) {
	o.Helper()
	require.Eventually(o, func() (met bool) {
		return o.db.QueryRow(o.Context(), sql, args...).Scan(&met) == nil && met
	}, exampletest.Patience, exampletest.Tick, sql)
}

// startRelay returns a function that sends it SIGKILL.
func (o *outbox) startRelay() (kill func()) {
	ctx, cancel := context.WithCancel(o.Context())
	relay := exec.CommandContext(ctx, os.Args[0], o.dsn, o.target.URL, o.target.Stream)
	relay.Env = append(os.Environ(), asRelay+"=1", "PGAPPNAME="+o.schema, "PGOPTIONS=-c search_path="+o.schema)
	relay.Stderr = os.Stderr
	require.NoError(o, relay.Start())
	return func() {
		cancel()
		require.Error(o, relay.Wait())
		require.False(o, relay.ProcessState.Exited(), "the relay stopped by itself")
	}
}
