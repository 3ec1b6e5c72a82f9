package pipeformat_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/internal/pipeformat"
)

func TestInputUndoesSequenceAcrossEras(t *testing.T) {
	const era, far = 1 << 35, 1 << 33
	for _, offset := range []uint64{0, 7, era - 1, era, era + 1, 5*era - 3} {
		for _, near := range []uint64{offset, offset + far, offset - min(offset, far)} {
			gotOffset, gotIndex := pipeformat.Input(pipeformat.Sequence(offset, 65_534, 4000), near)
			assert.Equal(t, offset, gotOffset, "near %d", near)
			assert.Equal(t, 65_534, gotIndex)
		}
	}
}
