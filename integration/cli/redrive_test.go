package cli_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// setAside has a reader give a verdict on every message.
func (u user) setAside(stream, name string, verdict func(error) error, options ...streams.Option) {
	client, err := streams.Dial(u.t.Context(), u.url, options...)
	require.NoError(u.t, err)
	defer client.Close()
	reader, err := client.NewReader(u.t.Context(), stream, streams.ReaderConfig{Name: name, From: streams.First(), Until: streams.End()})
	require.NoError(u.t, err)
	require.NoError(u.t, reader.Run(u.t.Context(), func(context.Context, *streams.Message) error { return verdict(errors.New("no stock")) }))
	require.NoError(u.t, reader.Close())
}

func TestRedriveSendsEachOfAReadersMessagesOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, _ = u.alone()
		u.declare("orders")
		u.declare("retry")
		u.start("redrive", "orders", "billing", "retry").ends(exitOK, "nothing")
		u.start("redrive", "ordres", "billing", "retry").ends(exitNotFound, "ordres")
		u.start("info", "orders.parked").ends(exitNotFound)

		u.typing(numbers(1, 3)).ok("publish", "orders")
		for range 2 { // as after a crash
			u.ok("offsets", "set", "orders", "billing", "first")
			u.setAside("orders", "billing", streams.Park)
		}
		u.setAside("orders", "search", streams.Park)
		u.setAside("orders", "", streams.Reject)
		u.start("redrive", "orders", "billing", "missing").ends(exitNotFound)
		u.start("redrive", "orders", "billing", "orders.parked").ends(exitUsage)
		u.start("redrive", "orders", "billing", "retry").ends(exitOK, "sent 3 messages")
		u.start("redrive", "orders", "billing", "retry").ends(exitOK, "nothing")
		u.start("redrive", "orders", "-", "retry", "--rejected").ends(exitOK, "sent 3 messages")
		assert.Equal(t, numbers(1, 3)+numbers(1, 3), u.ok("read", "retry"))
		assert.Contains(t, u.ok("read", "retry", "--format", "json"), `"runnel-cause":"no stock"`)

		for name, waiting := range map[string]int{"billing": 0, "search": 3} {
			reader, err := u.client().NewReader(t.Context(), "orders", streams.ReaderConfig{Name: name, Parked: true})
			require.NoError(t, err)
			require.NoError(t, reader.Run(t.Context(), func(context.Context, *streams.Message) error { waiting--; return nil }))
			require.NoError(t, reader.Close())
			assert.Zero(t, waiting, name)
		}
		u.start("redrive", "orders", "search", "retry").ends(exitOK, "nothing")
	})
}

func TestRedriveKeepsItsPlaceAtAFailure(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		from.declare("orders")
		to.declare("geo", "--binding-keys", "emea,amer")
		to.declare("rest")
		from.typing("emea:1\nmars:2\namer:3\n").ok("publish", "orders", "--key-separator", ":")
		from.setAside("orders", "billing", streams.Park)
		redrive := []string{"redrive", "orders", "billing", "geo", "--binding-keys", "geo=emea,amer", "--to-env"}
		from.start(redrive...).ends(exitUsage, "--route key")
		from.start(append(redrive, "--route", "key")...).ends(exitBadInput, `"mars" has no binding`, "sent 1 message ")
		from.ok("redrive", "orders", "billing", "rest", "--to-env")
		assert.Equal(t, "1\n", to.ok("read", "geo-emea"))
		assert.Equal(t, "2\n3\n", to.ok("read", "rest"))
	})
}

func TestRedriveKeepsWhatTheBrokerRefuses(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		destination := newAccount(t)
		from, _ := u.alone()
		to := u.at(destination.url(u.url))
		from.declare("orders")
		to.declare("retry")
		from.typing(numbers(1, 6)).ok("publish", "orders")
		from.setAside("orders", "billing", streams.Park)
		redrive := []string{"redrive", "orders", "billing", "retry", "--to-url", to.url}
		destination.permit(".*", `^runnel\.`, ".*")
		from.start(redrive...).ends(exitRefused, "sent 0 messages")
		destination.permit(".*", ".*", ".*")
		from.ok(redrive...)
		assert.Equal(t, numbers(1, 6), to.ok("read", "retry"))
	})
}

func TestRedriveReturnsAMessageToItsPartition(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, _ = u.alone()
		const keys = "--binding-keys=emea,amer"
		u.declare("geo", keys)
		u.typing("e1\ne2\n").ok("publish", "geo-emea")
		u.typing("a1\n").ok("publish", "geo-amer")
		u.setAside("geo", "billing", streams.Park, streams.WithBindingKeys("geo", "emea", "amer"))
		u.ok("redrive", "geo", "billing", "geo", keys)
		assert.Equal(t, "e1\ne2\ne1\ne2\n", u.ok("read", "geo-emea"))
		assert.Equal(t, "a1\na1\n", u.ok("read", "geo-amer"))

		u.declare("spread", "--partitions", "2")
		u.ok("offsets", "delete", "geo.parked", "billing")
		u.ok("redrive", "geo", "billing", "spread")
		assert.ElementsMatch(t, []string{"e1", "e2", "a1"}, strings.Fields(u.ok("read", "spread")))
	})
}

func TestRedriveIgnoresTheVariableOfACopy(t *testing.T) {
	acrossBoth(t, func(t *testing.T, from, to user, _ string) {
		from.declare("orders")
		to.declare("orders")
		from.typing("a\n").ok("publish", "orders")
		from.setAside("orders", "billing", streams.Park)
		to.start("redrive", "orders", "billing", "orders", "--to-env").ends(exitUsage, "RUNNEL_TO_URL")
		from.start("redrive", "orders", "billing", "orders").ends(exitOK, "only with --to-env")
		assert.Equal(t, "a\na\n", from.ok("read", "orders"))
	})
}

func TestSkipTellsAReadersCopiesFromAnothers(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, _ = u.alone()
		u.declare("orders")
		u.declare("retry")
		u.typing(numbers(1, 3)).ok("publish", "orders")
		u.setAside("orders", "search", streams.Park)
		u.setAside("orders", "billing", streams.Park)
		for _, reader := range []string{"billing", "audit"} {
			u.ok("offsets", "set", "orders.parked", reader, "first")
			u.start("offsets", "skip", "orders.parked", reader).ends(exitUsage, `"search"`, "--own-copies")
		}
		u.ok("offsets", "skip", "orders.parked", "billing", "--own-copies")
		u.ok("offsets", "skip", "orders.parked", "billing") // the next is its own
		u.ok("redrive", "orders", "billing", "retry")
		assert.Equal(t, "3\n", u.ok("read", "retry"))

		u.ok("offsets", "skip", "orders.parked", "audit", "--own-copies=false")
		assert.Equal(t, "2\n3\n1\n2\n3\n", u.ok("read", "orders.parked", "--name", "audit"))
	})
}
