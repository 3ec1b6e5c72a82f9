package sidestream

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
)

// trailing reports an earlier end, as a replica does that has fallen behind.
type trailing struct {
	transport.Transport
	end transport.End
}

func (r trailing) End(context.Context, string) (transport.End, error) { return r.end, nil }

func TestTheLastValueOutlivesRetention(t *testing.T) {
	backend := streamtest.New(t)
	cell := New(backend, "cell")
	value, err := cell.Peek(t.Context())
	require.NoError(t, err)
	assert.Nil(t, value)
	_, err = backend.Partitions(t.Context(), "cell")
	assert.ErrorIs(t, err, transport.ErrStreamNotFound, "looking creates nothing")

	const stores = 5000
	for i := range stores + 1 {
		require.NoError(t, cell.Store(t.Context(), i))
	}
	oldest, _, err := backend.Resolve(t.Context(), "cell", transport.Position{Kind: transport.AtFirst})
	require.NoError(t, err)
	assert.Positive(t, oldest)
	value, err = New(backend, "cell").Load(t.Context())
	require.NoError(t, err)
	assert.Equal(t, strconv.Itoa(stores), string(value))
}

func TestALoadOnAReplicaIsNeitherStaleNorMakesOthersSo(t *testing.T) {
	backend := streamtest.New(t)
	cell := New(backend, "cell")
	require.NoError(t, cell.Store(t.Context(), "old"))
	end, err := backend.End(t.Context(), "cell")
	require.NoError(t, err)
	require.NoError(t, cell.Store(t.Context(), "new"))

	end.Exact = false
	value, err := New(trailing{backend, end}, "cell").Load(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, `"new"`, string(value))
	value, err = cell.Peek(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, `"new"`, string(value), "the probe carries the old value, which must lose")
}

func TestARecordThatCannotBeReadIsAnError(t *testing.T) {
	for _, body := range []string{"", "not JSON", `{"v":2,"value":1}`, `{"value":1}`} {
		_, err := New(streamtest.New(t, streamtest.Texts(body)...), "s").Load(t.Context())
		assert.ErrorIs(t, err, ErrBadRecord, body)
	}
}
