package pipe

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/streams"
)

func TestAGenerationOutlastsACheckpointWithoutAFingerprint(t *testing.T) {
	g, _ := generationOf("")
	g.bind(&streams.Message{Body: []byte("first")})
	g.note(true)
	for range 2 {
		restarted, _ := generationOf(g.note(false))
		restarted.bind(&streams.Message{Body: []byte("after the gap")})
		assert.Equal(t, g.String(), restarted.String())
		g = restarted
	}
}
