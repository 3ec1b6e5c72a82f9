package cli_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/released"
	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

// ownStreams lists the streams named runnel.* in a virtual host.
func ownStreams(t *testing.T, vhost string) (names []string) {
	t.Helper()
	var queues []struct{ Name, Type string }
	require.NoError(t, json.Unmarshal(manage(t, http.MethodGet, "queues/"+vhost+"?disable_stats=true", ""), &queues))
	for _, queue := range queues {
		if queue.Type == "stream" && strings.HasPrefix(queue.Name, "runnel.") {
			names = append(names, queue.Name)
		}
	}
	return names
}

func TestPruneDeletesOnlyTheStateOfStreamsThatAreGone(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, vhost := u.alone()
		long := strings.Repeat("long", 13)
		old := func(args ...string) { released.Run(t, "", released.Command(t), append(args, "--url", u.url)...) }
		today := func(args ...string) { u.ok(args...) }
		var alive, gone []string
		for _, stream := range []string{"a", "a.b", "gone", "zürich", "zärich", long + "1", long + "2", "other" + long} {
			u.ok("declare", stream, "--max-age", "1h")
			u.typing("1\n").ok("publish", stream)
		}
		for _, c := range []struct {
			by             func(...string)
			stream, reader string
			fate           *[]string
		}{
			{old, "a", "b.c", &alive}, {old, "a.b", "c", &gone},
			{old, "zürich", "r", &alive}, {old, "zärich", "r", &gone},
			{old, long + "1", "r", &alive}, {old, long + "2", "r", &gone},
			{old, "a", long, &alive}, {old, "gone", long, &gone}, {old, "other" + long, long, &gone},
			{old, long + "1", long + "x", &alive}, {old, long + "2", long + "x", &alive}, // these two cannot be told apart
			{today, long + "1", long + "y", &alive}, {today, long + "2", long + "y", &gone},
		} {
			c.by("offsets", "set", c.stream, c.reader, "1")
			*c.fate = append(*c.fate, sidename.For("checkpoint", c.stream, c.reader))
		}
		for stream, fate := range map[string]*[]string{"a": &alive, "gone": &gone} {
			u.typing("2\n").ok("publish", stream, "--name", "p")
			*fate = append(*fate, sidename.For("sequence", stream, "p"))
		}
		// A group's streams are named after the super stream, which over AMQP cannot be found by that name.
		for stream, fate := range map[string]*[]string{"geo": &alive, "globe": &gone} {
			u.ok("declare", stream, "--max-age", "1h", "--binding-keys", "x,y")
			for _, name := range []string{group.Stream(stream, "g"), group.RosterStream(stream, "g")} {
				u.ok("declare", name, "--max-age", "1h")
				*fate = append(*fate, name)
			}
		}
		for _, name := range []string{
			sidename.For("declare", "coming", "turn"), sidename.For("future", "gone", "r"), "runnel.doctor.abcdef",
			"runnel.checkpoint.not.ours.0123456789abcdef",
		} {
			u.ok("declare", name, "--max-age", "1h")
			alive = append(alive, name)
		}
		u.ok("declare", "gone.parked", "--max-age", "1h")
		u.start(managed("prune", "--yes")...).ends(exitOK, "nothing to prune")

		for _, stream := range []string{"a.b", "gone", "zärich", long + "2", "other" + long} {
			u.ok("delete", stream)
		}
		u.ok("delete", "globe", "--binding-keys", "x,y")
		before := ownStreams(t, vhost)
		for _, name := range before { // what a named publish keeps beside its sequence
			if strings.HasPrefix(name, "runnel.import.gone.") {
				gone = append(gone, name)
			}
		}
		for _, yes := range []bool{false, true} {
			assert.Equal(t, before, ownStreams(t, vhost))
			args := managed("prune", "--format", "json")
			if yes {
				args = append(args, "--yes")
			}
			type report struct {
				Side    string `json:"side_stream"`
				Deleted bool
			}
			var listed []string
			for _, r := range decodeLines[report](t, u.start(args...).ends(exitOK, "keeping").stdout.String()) {
				listed = append(listed, r.Side)
				assert.Equal(t, yes, r.Deleted)
			}
			assert.ElementsMatch(t, gone, listed)
		}
		after := ownStreams(t, vhost)
		assert.Subset(t, after, alive)
		assert.Equal(t, slices.DeleteFunc(before, func(name string) bool { return slices.Contains(gone, name) }), after)
		assert.Contains(t, u.ok("offsets", "get", "a", long, "--format", "json"), `"next":1`)
		u.ok("info", "gone.parked")

		if strings.HasPrefix(u.url, "amqp") {
			assert.Contains(t, u.ok(managed("list")...), long[:48]+"…")
			u.start(managed("lag", "a")...).ends(exitOK, "known only as")
		} else { // the copy in the broker's tracking has the whole name
			assert.Contains(t, u.ok(managed("lag", "a")...), long+" ")
		}
	})
}

func TestPruneKnowsWhatTheOtherCommandsLeave(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, vhost := u.alone()
		for _, stream := range []string{"orders", "backup"} {
			u.ok("declare", stream, "--max-age", "1h", "--partitions", "2")
		}
		u.typing(numbers(0, 9)).ok("publish", "orders-0", "--name", "p", "--resume")
		u.ok("copy", "orders", "backup")
		member := u.start("read", "orders", "--name", "g", "--single-active", "--follow")
		member.stdout.await(t, "9\n")
		before := ownStreams(t, vhost)
		u.start(managed("prune", "--yes")...).ends(exitOK, "nothing to prune")
		assert.Subset(t, ownStreams(t, vhost), before)
		member.interrupt()
		member.ends(exitOK)

		u.ok("delete", "orders")
		u.ok("delete", "backup")
		u.ok(managed("prune", "--yes")...)
		assert.Empty(t, ownStreams(t, vhost))
	})
}

func TestPruneKeepsTheCheckpointsOfStreamsThatLieElsewhere(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		here, vhost := u.alone()
		there, _ := u.alone()
		store := offsets.NewStream(here.at(sameHostAs(broker.AMQPURL(), here.url)).client().Transport())
		there.declare("events")
		there.typing("a\n").ok("publish", "events")
		reader, err := there.client().NewReader(t.Context(), "events", streams.ReaderConfig{
			Name: "r", Store: store, From: streams.First(), Until: streams.End(),
		})
		require.NoError(t, err)
		require.NoError(t, reader.Run(t.Context(), func(context.Context, *streams.Message) error { return nil }))
		require.NoError(t, reader.Close())

		here.start(managed("prune", "--yes")...).ends(exitOK, "on another broker", "nothing to prune")
		assert.Len(t, ownStreams(t, vhost), 1)
		here.ok("offsets", "delete", "events", "r")
		assert.Empty(t, ownStreams(t, vhost))
	})
}

func TestPruneRefusesTheAPIOfAnotherBroker(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		here, hereHost := u.alone()
		there, thereHost := u.alone()
		for _, u := range []user{here, there} {
			u.ok("declare", "events", "--max-age", "1h")
			u.ok("offsets", "set", "events", "r", "0")
		}
		there.ok("delete", "events")
		api, err := url.Parse(broker.ManagementURL())
		require.NoError(t, err)
		other := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Path = strings.Replace(r.Out.URL.Path, hereHost, thereHost, 1)
			r.SetURL(api)
		}})
		defer other.Close()
		address := changed(t, other.URL, api.User, "")
		here.start("prune", "--yes", "--management-url", address).ends(exitConflict, "disagree")
		assert.Len(t, ownStreams(t, hereHost), 1)
		assert.Len(t, ownStreams(t, thereHost), 1)
	})
}

func TestLookingOrDeletingCreatesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, vhost := u.alone()
		u.ok("declare", "events", "--max-age", "1h")
		u.ok("declare", "orders", "--max-age", "1h", "--partitions", "2")
		for _, stream := range []string{"events", "orders-0", "orders-1"} {
			u.typing("1\n").ok("publish", stream)
		}
		for _, stream := range []string{"events", "orders"} {
			for _, command := range [][]string{
				{"offsets", "get", stream, "r"}, {"offsets", "delete", stream, "r"}, {"lag", stream, "r"}, managed("lag", stream),
				managed("info", stream), {"read", stream}, managed("list"), managed("prune", "--yes"),
			} {
				u.ok(command...)
				require.Empty(t, ownStreams(t, vhost), command)
			}
		}
		u.ok("offsets", "delete", "missing", "r")
		u.start("read", "missing", "--name", "r").ends(exitNotFound)

		store, key := offsets.NewStream(u.client().Transport()), offsets.Key{Stream: "events", Reader: "r"}
		_, err := store.Load(t.Context(), key)
		require.ErrorIs(t, err, offsets.ErrNoCheckpoint)
		require.NoError(t, store.Delete(t.Context(), key))
		require.NoError(t, store.Release(t.Context(), key))
		require.NoError(t, u.client().DeleteCheckpoint(t.Context(), streams.ReaderRef{Stream: "orders", Name: "r"}))
		u.ok("delete", "orders")
		assert.Empty(t, ownStreams(t, vhost))
	})
}

func TestAnOffsetThatOnlyTheBrokerTracksCanBeDeleted(t *testing.T) {
	u := onNative(t)
	stream := u.streamOf(numbers(0, 2))
	u.ok("offsets", "set", stream, "r", "2", "--store", "server")
	u.ok("offsets", "delete", stream, "r")
	u.start(managed("lag", stream)...).ends(exitOK, "found no named reader")
	assert.Equal(t, numbers(0, 2), u.ok("read", stream, "--name", "r"))
}
