package testdb_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testdb"
)

func TestRedisServes(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testdb.Redis(t)})
	defer client.Close()
	got, err := client.Echo(t.Context(), "hello").Result()
	require.NoError(t, err)
	require.Equal(t, "hello", got)
}

func TestPostgresServes(t *testing.T) {
	conn, err := pgconn.Connect(t.Context(), testdb.Postgres(t))
	require.NoError(t, err)
	defer conn.Close(t.Context())
	results, err := conn.Exec(t.Context(), "SELECT 6 * 7").ReadAll()
	require.NoError(t, err)
	require.Equal(t, "42", string(results[0].Rows[0][0]))
}

func TestEnvironmentComesFirst(t *testing.T) {
	addr := testdb.Redis(t)
	t.Setenv(testdb.EnvRedisAddr, addr)
	require.Equal(t, addr, testdb.Redis(t))
}
