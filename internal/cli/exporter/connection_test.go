package exporter

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func TestADialThatOutlastsAScrapeServesTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConnection(func() (*streams.Client, error) {
			time.Sleep(10 * time.Second)
			return streams.Dial(t.Context(), "mem://")
		})
		defer c.close()
		for _, want := range []error{context.DeadlineExceeded, nil} {
			scrape, cancel := context.WithTimeout(t.Context(), 8*time.Second)
			_, err := c.get(scrape)
			cancel()
			require.Equal(t, want, err)
		}
	})
}
