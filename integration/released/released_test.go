package released_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/released"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/integration/testdb"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/redisstore"
	"github.com/runnel/runnel/offsets/sqlstore"
	"github.com/runnel/runnel/streams"
)

var recordsDir = flag.String("records", "", "keep what the release stored in this `directory`, as test data for internal/compat")

func onBoth(t *testing.T, test func(t *testing.T, protocol, url string, client *streams.Client)) {
	onBothOf(t, testbroker.New(t, testbroker.Options{}), test)
}

func onBothOf(t *testing.T, broker *testbroker.Broker, test func(t *testing.T, protocol, url string, client *streams.Client)) {
	for protocol, url := range map[string]string{"native": broker.NativeURL(), "amqp": broker.AMQPURL()} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			client, err := streams.Dial(t.Context(), url, streams.WithQuietPeriod(testbroker.QuietPeriod))
			require.NoError(t, err)
			t.Cleanup(func() { client.Close() })
			test(t, protocol, url, client)
		})
	}
}

// readRest returns the messages that a named reader has not yet handled.
func readRest(t *testing.T, client *streams.Client, stream, name string, store offsets.Store) (rest []*streams.Message) {
	reader, err := client.NewReader(t.Context(), stream, streams.ReaderConfig{Name: name, Store: store, From: streams.First(), Until: streams.End()})
	require.NoError(t, err)
	for m, err := range reader.Messages(t.Context()) {
		require.NoError(t, err)
		rest = append(rest, m)
	}
	require.NoError(t, reader.Close())
	return rest
}

func TestCommandSharesACheckpointWithThisVersion(t *testing.T) {
	runnel := released.Command(t)
	onBoth(t, func(t *testing.T, _, url string, client *streams.Client) {
		stream := "released-" + rand.Text()
		run := func(stdin string, args ...string) string {
			return released.Run(t, stdin, runnel, append(args, "--url", url)...)
		}
		run("", "declare", stream, "--max-age", "1h")
		defer func() {
			assert.NoError(t, client.Delete(t.Context(), stream))
			assert.NoError(t, client.DeleteCheckpoint(t.Context(), streams.ReaderRef{Stream: stream, Name: "r"}))
		}()
		run("a\nb\n", "publish", stream)
		assert.Equal(t, "a\n", run("", "read", stream, "--name", "r", "--follow", "--count", "1"))

		rest := readRest(t, client, stream, "r", nil)
		require.Len(t, rest, 1)
		assert.Equal(t, "b", string(rest[0].Body))

		run("c\n", "publish", stream)
		assert.Equal(t, "c\n", run("", "read", stream, "--name", "r", "--follow", "--count", "1"))
	})
}

func TestCommandUnderstandsTheSequencesOfThisVersion(t *testing.T) {
	runnel, broker := released.Command(t), testbroker.New(t, testbroker.Options{})
	onBothOf(t, broker, func(t *testing.T, _, _ string, client *streams.Client) {
		ctx, stream := t.Context(), "released-"+rand.Text()
		require.NoError(t, client.Declare(ctx, stream, streams.StreamConfig{MaxAge: time.Hour}))
		defer func() {
			assert.NoError(t, client.Delete(ctx, stream))
			assert.NoError(t, client.Delete(ctx, sidename.For("sequence", stream, "import")))
		}()
		producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{Name: "import"})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(ctx, streams.Message{Sequence: 1}, streams.Message{Sequence: 200}))
		require.NoError(t, producer.Close())

		for i, url := range []string{broker.AMQPURL(), broker.NativeURL()} {
			read := released.Run(t, "", runnel, "read", stream, "--format", "json", "--url", url)
			assert.Contains(t, read, `"producer":"import","sequence":1}`)
			assert.Contains(t, read, `"producer":"import","sequence":200}`)
			released.Run(t, strings.Repeat("line\n", 201+i), runnel, "publish", stream, "--name", "import", "--resume", "--url", url)
		}
		var sequences []uint64
		for _, m := range readRest(t, client, stream, "", nil) {
			sequences = append(sequences, m.Sequence)
		}
		assert.Equal(t, []uint64{1, 200, 201, 202}, sequences)
	})
}

func TestWhatTheLibraryStoredOpensOnRealServers(t *testing.T) {
	writer := released.Program(t, "testdata/writer")
	redisAddr, dsn := testdb.Redis(t), testdb.Postgres(t)
	cache := redis.NewClient(&redis.Options{Addr: redisAddr})
	t.Cleanup(func() { cache.Close() })
	db, err := sql.Open("pgx", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	table, err := sqlstore.New(db, sqlstore.Config{})
	require.NoError(t, err)

	onBoth(t, func(t *testing.T, protocol, url string, client *streams.Client) {
		stream, dir := "orders-"+rand.Text()[:8], t.TempDir()
		output := released.Run(t, "", writer, "-url", url, "-stream", stream, "-dir", dir, "-redis", redisAddr, "-postgres", dsn)
		var records struct{ Streams map[string]any }
		require.NoError(t, json.Unmarshal([]byte(output), &records))
		t.Cleanup(func() {
			for name := range records.Streams {
				assert.NoError(t, client.Delete(context.Background(), name))
			}
		})
		if *recordsDir != "" {
			require.NoError(t, os.WriteFile(*recordsDir+"/"+protocol+".json", []byte(output), 0o644))
		}

		for name, store := range map[string]offsets.Store{
			"stream": nil, "file": offsets.NewFile(dir), "redis": redisstore.New(cache, redisstore.Config{}), "sql": table,
		} {
			rest := readRest(t, client, stream, "bill:ing/é 5%", store)
			require.Len(t, rest, 2, name)
			assert.Equal(t, "3", string(rest[0].Body), name)
			assert.Equal(t, 2*streams.MaxBodyBytes+5, len(rest[1].Body), name)
		}
		producer, err := client.NewProducer(t.Context(), stream, streams.ProducerConfig{Name: "importer"})
		require.NoError(t, err)
		assert.EqualValues(t, 40, producer.LastSequence())
		require.NoError(t, producer.Close())
	})
}
