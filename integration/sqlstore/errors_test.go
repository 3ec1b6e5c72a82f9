package sqlstore_test

import (
	"context"
	"database/sql"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/sqlstore"
	"github.com/runnel/runnel/transport"
)

func parseURL(t *testing.T, dsn string) *url.URL {
	parsed, err := url.Parse(dsn)
	require.NoError(t, err)
	return parsed
}

func withSetting(t *testing.T, dsn, name, value string) string {
	parsed := parseURL(t, dsn)
	query := parsed.Query()
	query.Set(name, value)
	parsed.RawQuery = query.Encode()
	return parsed.String()
}

func testPassingFailures(t *testing.T, dsn string) {
	f := newFixture(t, dsn)
	for name, fault := range map[string]func(*faultproxy.Proxy){
		"cut":     func(p *faultproxy.Proxy) { p.CutHandshakes(10, 20); p.CutAfter(faultproxy.ToClient, 1) },
		"dropped": func(p *faultproxy.Proxy) { p.Refuse(); p.Cut() },
		"refused": func(p *faultproxy.Proxy) { p.Close() },
	} {
		proxy := faultproxy.New(t, parseURL(t, dsn).Host)
		store := newStore(t, connect(t, proxy.URL(dsn)), f.table)
		require.NoError(t, store.Save(t.Context(), f.key, offsets.Checkpoint{}))
		fault(proxy)
		assert.ErrorIs(t, store.Save(t.Context(), f.key, offsets.Checkpoint{}), transport.ErrUnavailable, name)
		_, err := store.Load(t.Context(), f.key)
		assert.ErrorIs(t, err, transport.ErrUnavailable, name)
	}
}

func testFailover(t *testing.T, dsn string) {
	f := newFixture(t, dsn)
	f.db.SetMaxOpenConns(1)
	for name, write := range map[string]func() error{
		"swap":   func() error { return f.Swap(t.Context(), offsets.Move{Key: f.key}) },
		"save":   func() error { return f.Save(t.Context(), f.key, offsets.Checkpoint{}) },
		"delete": func() error { return f.Delete(t.Context(), f.key) },
	} {
		// The pooled connection now leads to a server that was demoted, and a new one does not.
		_, err := f.db.Exec("SET default_transaction_read_only = on")
		require.NoError(t, err)
		assert.ErrorIs(t, write(), transport.ErrUnavailable, name)
		assert.NoError(t, write(), name)
	}

	standby := withSetting(t, withSetting(t, dsn, "default_transaction_read_only", "on"), "target_session_attrs", "read-write")
	_, err := newStore(t, connect(t, standby), f.table).Load(t.Context(), f.key)
	assert.ErrorIs(t, err, transport.ErrUnavailable)

	tx, err := f.db.BeginTx(t.Context(), &sql.TxOptions{ReadOnly: true})
	require.NoError(t, err)
	err = f.SaveTx(t.Context(), tx, offsets.Move{Key: f.key})
	assert.ErrorContains(t, err, "a transaction that can write")
	assert.NotErrorIs(t, err, transport.ErrUnavailable, "that transaction never will")
	assert.NoError(t, tx.Rollback())
}

func testServerTimeout(t *testing.T, dsn string) {
	f := newFixture(t, dsn)
	store := newStore(t, connect(t, withSetting(t, dsn, "lock_timeout", "20")), f.table)
	holder := begin(t, f.db, sql.LevelDefault)
	require.NoError(t, f.SaveTx(t.Context(), holder, offsets.Move{Key: f.key}))
	assert.ErrorIs(t, store.Save(t.Context(), f.key, offsets.Checkpoint{}), transport.ErrUnavailable)
	require.NoError(t, holder.Rollback())
	assert.NoError(t, store.Save(t.Context(), f.key, offsets.Checkpoint{}))
}

func testSilentServer(t *testing.T, dsn string) {
	f := newFixture(t, dsn)
	proxy := faultproxy.New(t, parseURL(t, dsn).Host)
	store := newStore(t, connect(t, proxy.URL(dsn)), f.table)
	require.NoError(t, store.Save(t.Context(), f.key, offsets.Checkpoint{}))
	proxy.BlackHole()

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	start := time.Now()
	err := store.Save(ctx, f.key, offsets.Checkpoint{})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, transport.ErrUnavailable)
	assert.Less(t, time.Since(start), 4*time.Second)

	impatient := newStore(t, connect(t, withSetting(t, proxy.URL(dsn), "connect_timeout", "1")), f.table)
	assert.ErrorIs(t, impatient.Save(t.Context(), f.key, offsets.Checkpoint{}), transport.ErrUnavailable)
}

func testPermanentFailures(t *testing.T, dsn string) {
	const secret = "not-the-secret"
	f := newFixture(t, dsn)
	wrongPassword, wrongDatabase := parseURL(t, dsn), parseURL(t, dsn)
	wrongPassword.User = url.UserPassword(wrongPassword.User.Username(), secret)
	wrongDatabase.Path = "/runnel_missing"
	otherTable := newTableName(t, f.db)
	_, err := f.db.Exec("CREATE TABLE " + otherTable + " (id int)")
	require.NoError(t, err)

	for remedy, store := range map[string]*sqlstore.Store{
		"call CreateTable":       newStore(t, f.db, newTableName(t, f.db)),
		"not a checkpoint table": newStore(t, f.db, otherTable),
		"user name and password": newStore(t, connect(t, wrongPassword.String()), f.table),
		"database name":          newStore(t, connect(t, wrongDatabase.String()), f.table),
		"given to sql.Open":      newStore(t, connect(t, "password = "+secret+" port=none"), f.table),
	} {
		_, loadErr := store.Load(t.Context(), f.key)
		for _, err := range []error{loadErr, store.Swap(t.Context(), offsets.Move{Key: f.key})} {
			require.ErrorContains(t, err, remedy)
			assert.NotErrorIs(t, err, transport.ErrUnavailable)
			assert.NotContains(t, err.Error(), secret)
		}
	}
}
