package pauses

import (
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func records(bodies ...string) (messages []*streams.Message) {
	for i, b := range bodies {
		messages = append(messages, &streams.Message{Offset: uint64(i), Body: []byte(b)})
	}
	return messages
}

func TestCheckFindsEachFault(t *testing.T) {
	stored := records("a 1", "b 2", "a 1", "b 4", "b 5")
	for i, sequence := range []uint64{1, 2, 1, 4, 5} {
		stored[i].Producer, stored[i].Sequence = sharedName, sequence
	}
	result, err := check(history{
		"a": {{Kind: opened}, {Kind: confirmed, At: 1, From: 1, To: 2}},
		"b": {{Kind: opened, Began: 2, To: 1}},
		"c": {{Kind: elected}, {Kind: handled, To: 0}, {Kind: handled, To: 1}},
		"d": {{Kind: elected}, {Kind: handled, To: 1}, {Kind: handled, To: 2}, {Kind: handled, To: 4}},
	}, stored,
		records(`{"value":{"next":5}}`, `{"after":0,"value":{"next":1}}`, `{"probe":"p","value":{"next":1}}`, `{"after":1,"value":{"next":4}}`),
		records(`{"value":{"sequence":5,"next":5}}`, `{"value":{"sequence":0,"next":6}}`))
	require.NoError(t, err)
	assert.Equal(t, tally{
		violations: violations{Absent: 1, OutOfSequence: 1, StaleOpens: 1, Skipped: 1, OutOfOrder: 1, CheckpointsBack: 1, SequencesBack: 1},
		Confirmed:  2, Holders: 2, Duplicates: 1, Terms: 2, Repeats: 1,
	}, result)
}

func TestTheModelOfTheStore(t *testing.T) {
	// The calls come one after the other, from two processes in turn.
	for name, c := range map[string]struct {
		calls []event
		want  porcupine.CheckResult
	}{
		"a stale load":            {[]event{{Kind: save, To: 1}, {Kind: save, To: 2}, {Kind: load, To: 1}}, porcupine.Illegal},
		"two swaps win":           {[]event{{Kind: save, To: 1}, {Kind: swap, From: 1, To: 2}, {Kind: swap, From: 1, To: 3}}, porcupine.Illegal},
		"fenced for no reason":    {[]event{{Kind: save, To: 1}, {Kind: swap, From: 1, To: 2, Outcome: fenced}}, porcupine.Illegal},
		"a swap after a claim":    {[]event{{Kind: save, To: 1}, {Kind: claim, To: 1}, {Kind: claim, To: 1}, {Kind: swap, From: 1, To: 2}}, porcupine.Illegal},
		"a failed save is lost":   {[]event{{Kind: save, To: 1}, {Kind: save, To: 2, Outcome: failed}, {Kind: load, To: 1}}, porcupine.Ok},
		"a failed save is late":   {[]event{{Kind: save, To: 1, Outcome: failed}, {Kind: save, To: 2}, {Kind: load, To: 1}}, porcupine.Ok},
		"a failed swap overrides": {[]event{{Kind: swap, From: noCheckpoint, To: 1, Outcome: failed}, {Kind: save, To: 2}, {Kind: load, To: 1}}, porcupine.Illegal},
	} {
		h := history{}
		for i, e := range c.calls {
			e.Began, e.At = int64(2*i), int64(2*i+1)
			process := []string{"a", "b"}[i%2]
			h[process] = append(h[process], e)
		}
		result, _ := linearizable(h)
		assert.Equal(t, c.want, result, name)
	}
}
