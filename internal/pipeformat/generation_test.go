package pipeformat_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/internal/pipeformat"
)

func TestAGenerationOutlastsACheckpointWithoutAFingerprint(t *testing.T) {
	g, _ := pipeformat.GenerationOf("")
	g.Bind([]byte("first"))
	g.Note(true)
	for range 2 {
		restarted, _ := pipeformat.GenerationOf(g.Note(false))
		restarted.Bind([]byte("after the gap"))
		assert.Equal(t, g.String(), restarted.String())
		g = restarted
	}
}
