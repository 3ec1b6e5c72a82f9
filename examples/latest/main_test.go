package main

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/examples/internal/exampletest"
	"github.com/runnel/runnel/streams"
)

func TestEveryCopyReadsEveryWriteAtOnce(t *testing.T) {
	exampletest.OnBothProtocols(t, func(t *testing.T, target exampletest.Target) {
		require.NoError(t, target.Client.Declare(t.Context(), target.Stream, streams.StreamConfig{MaxAge: time.Hour}))
		require.NoError(t, run(t.Context(), target.URL, target.Stream, "early", "bird"))
		var tables [2]*table
		for i := range tables {
			var err error
			tables[i], err = open(t.Context(), exampletest.NewTarget(t, target.URL).Client, target.Stream)
			require.NoError(t, err)
		}
		var users sync.WaitGroup
		for user := range 8 {
			users.Go(func() {
				for n := range 6 {
					key, value := strconv.Itoa(user), strconv.Itoa(n)
					assert.NoError(t, tables[0].set(t.Context(), key, value))
					got, err := tables[n%2].get(t.Context(), key)
					assert.NoError(t, err)
					assert.Equal(t, value, got)
				}
			})
		}
		users.Wait()
		early, err := tables[1].get(t.Context(), "early")
		require.NoError(t, err)
		assert.Equal(t, "bird", early)
	})
}
