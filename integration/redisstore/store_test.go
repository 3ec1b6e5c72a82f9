package redisstore_test

import (
	"context"
	"crypto/rand"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/testdb"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/offsetstest"
	"github.com/runnel/runnel/offsets/redisstore"
	"github.com/runnel/runnel/transport"
)

var _ offsets.Swapper = (*redisstore.Store)(nil)

func TestStore(t *testing.T) {
	addr := testdb.Redis(t)
	for name, test := range map[string]func(*testing.T, string){
		"Suite":             testSuite,
		"Format":            testFormat,
		"ForeignRecords":    testForeignRecords,
		"PassingFailures":   testPassingFailures,
		"Failover":          testFailover,
		"LostReply":         testLostReply,
		"SilentServer":      testSilentServer,
		"PermanentFailures": testPermanentFailures,
	} {
		t.Run(name, func(t *testing.T) { test(t, addr) })
	}
}

// connect turns the client's own retries off, so that each fault reaches the store.
func connect(t *testing.T, options redis.Options) *redis.Client {
	options.MaxRetries, options.DialerRetries = -1, 1
	client := redis.NewClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

func open(t *testing.T, options redis.Options) *redisstore.Store {
	return redisstore.New(connect(t, options), redisstore.Config{})
}

func newKey() (key offsets.Key, name string) {
	key = offsets.Key{Stream: rand.Text(), Reader: "billing"}
	return key, "runnel:checkpoint:" + key.Stream + ":billing"
}

func testSuite(t *testing.T, addr string) {
	offsetstest.Run(t, func(t *testing.T) offsetstest.Fixture {
		return offsetstest.Fixture{Store: open(t, redis.Options{Addr: addr}), Whole: true}
	})
}

func testFormat(t *testing.T, addr string) {
	client, prefix := connect(t, redis.Options{Addr: addr}), rand.Text()+":"
	store := redisstore.New(client, redisstore.Config{Prefix: prefix})
	require.NoError(t, store.Save(t.Context(), offsets.Key{Stream: "eu:events.v1", Reader: "a b%"}, offsets.Checkpoint{Next: 42}))
	assert.Equal(t, `{"v":1,"next":42}`, client.Get(t.Context(), prefix+"eu%3Aevents.v1:a+b%25").Val())
}

func testForeignRecords(t *testing.T, addr string) {
	client := connect(t, redis.Options{Addr: addr})
	store := redisstore.New(client, redisstore.Config{})
	key, name := newKey()
	move := offsets.Move{Key: key, From: &offsets.Checkpoint{Next: 1}, To: offsets.Checkpoint{Next: 2}}

	require.NoError(t, client.Set(t.Context(), name, `{"next": 1, "v": 1, "note": "by hand"}`, 0).Err())
	require.NoError(t, store.Swap(t.Context(), move))
	assert.Equal(t, `{"v":1,"next":2}`, client.Get(t.Context(), name).Val())

	for _, record := range []string{"", "{", `{"v":2,"next":1}`} {
		require.NoError(t, client.Set(t.Context(), name, record, 0).Err())
		_, err := store.Load(t.Context(), key)
		assert.ErrorIs(t, err, offsets.ErrBadRecord)
		assert.ErrorIs(t, store.Swap(t.Context(), move), offsets.ErrBadRecord)
		assert.ErrorIs(t, store.Swap(t.Context(), offsets.Move{Key: key}), offsets.ErrBadRecord)
		assert.Equal(t, record, client.Get(t.Context(), name).Val())
	}
}

func testPassingFailures(t *testing.T, addr string) {
	key, _ := newKey()
	for name, fault := range map[string]func(*faultproxy.Proxy){
		"cut":     func(p *faultproxy.Proxy) { p.CutAfter(faultproxy.ToClient, 1) },
		"dropped": func(p *faultproxy.Proxy) { p.Refuse(); p.Cut() },
		"refused": func(p *faultproxy.Proxy) { p.Close() },
		"timeout": (*faultproxy.Proxy).BlackHole,
	} {
		proxy := faultproxy.New(t, addr)
		store := open(t, redis.Options{Addr: proxy.Addr(), ReadTimeout: 5 * time.Second})
		require.NoError(t, store.Save(t.Context(), key, offsets.Checkpoint{}))
		fault(proxy)
		_, err := store.Load(t.Context(), key)
		assert.ErrorIs(t, err, transport.ErrUnavailable, name)
	}
}

func testFailover(t *testing.T, addr string) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	admin, store := connect(t, redis.Options{Addr: addr}), open(t, redis.Options{Addr: addr})
	for name, commands := range map[string][2][]any{
		"demoted":     {{"REPLICAOF", "127.0.0.1", silent.Addr().(*net.TCPAddr).Port}, {"REPLICAOF", "NO", "ONE"}},
		"no replicas": {{"CONFIG", "SET", "min-replicas-to-write", 1}, {"CONFIG", "SET", "min-replicas-to-write", 0}},
	} {
		key, _ := newKey()
		require.NoError(t, admin.Do(t.Context(), commands[0]...).Err())
		// A script of Redis 6 writes without the replicas.
		if err := store.Swap(t.Context(), offsets.Move{Key: key}); err != nil || name == "demoted" {
			assert.ErrorIs(t, err, transport.ErrUnavailable, name)
		}
		assert.ErrorIs(t, store.Save(t.Context(), key, offsets.Checkpoint{}), transport.ErrUnavailable, name)
		assert.ErrorIs(t, store.Delete(t.Context(), key), transport.ErrUnavailable, name)
		require.NoError(t, admin.Do(t.Context(), commands[1]...).Err())
		assert.NoError(t, store.Swap(t.Context(), offsets.Move{Key: key}), name)
	}
}

func testLostReply(t *testing.T, addr string) {
	proxy := faultproxy.New(t, addr)
	store := open(t, redis.Options{Addr: proxy.Addr()})
	key, _ := newKey()
	require.NoError(t, store.Swap(t.Context(), offsets.Move{Key: key}))
	move := offsets.Move{Key: key, From: &offsets.Checkpoint{}, To: offsets.Checkpoint{Next: 2}}
	proxy.CutAfter(faultproxy.ToClient, 0)
	require.ErrorIs(t, store.Swap(t.Context(), move), transport.ErrUnavailable)
	assert.NoError(t, store.Swap(t.Context(), move))
}

func testSilentServer(t *testing.T, addr string) {
	proxy := faultproxy.New(t, addr)
	store := open(t, redis.Options{Addr: proxy.Addr(), ReadTimeout: 2 * time.Minute})
	key, _ := newKey()
	require.NoError(t, store.Save(t.Context(), key, offsets.Checkpoint{}))
	proxy.BlackHole()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	start := time.Now()
	err := store.Save(ctx, key, offsets.Checkpoint{})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, transport.ErrUnavailable)
	assert.Less(t, time.Since(start), time.Minute, "the context must end the call, not the read timeout")
}

func testPermanentFailures(t *testing.T, addr string) {
	admin := connect(t, redis.Options{Addr: addr})
	user, password := rand.Text(), rand.Text()
	require.NoError(t, admin.ACLSetUser(t.Context(), user, "on", ">"+password, "+@all", "~elsewhere:*").Err())
	defer admin.ACLDelUser(t.Context(), user)
	key, name := newKey()
	require.NoError(t, admin.LPush(t.Context(), name, "a list").Err())

	for remedy, store := range map[string]*redisstore.Store{
		"user name and password": open(t, redis.Options{Addr: addr, Username: user, Password: password + "-wrong"}),
		"allow the Redis user":   open(t, redis.Options{Addr: addr, Username: user, Password: password}),
		"Config.Prefix":          open(t, redis.Options{Addr: addr}),
	} {
		_, loadErr := store.Load(t.Context(), key)
		for _, err := range []error{loadErr, store.Swap(t.Context(), offsets.Move{Key: key})} {
			require.ErrorContains(t, err, remedy)
			assert.NotErrorIs(t, err, transport.ErrUnavailable)
			assert.NotContains(t, err.Error(), password)
		}
	}

	require.NoError(t, admin.ACLSetUser(t.Context(), user, "~*", "-set").Err())
	key, _ = newKey()
	err := open(t, redis.Options{Addr: addr, Username: user, Password: password}).Swap(t.Context(), offsets.Move{Key: key})
	assert.ErrorContains(t, err, "allow the Redis user", "refused inside the script")
}
