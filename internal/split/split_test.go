package split

import (
	"bytes"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
)

// assembling feeds parts to an assembler at rising offsets.
type assembling struct {
	Assembler
	offset    uint64
	complete  []transport.Message
	abandoned []string
}

func newAssembling(limit int64) *assembling {
	a := new(assembling)
	a.Limits = Limits{MaxBytes: limit, Held: new(atomic.Int64), Timeout: 10, OnAbandoned: func(r Abandoned) {
		a.abandoned = append(a.abandoned, r.Key+": "+r.Reason)
	}}
	return a
}

func (a *assembling) feed(parts ...transport.Message) {
	for _, part := range parts {
		m := part.Clone()
		m.Offset, a.offset = a.offset, a.offset+1
		if _, isPart := partOf(m); isPart && a.Add(m) {
			a.complete = append(a.complete, *m)
		}
	}
}

const partBytes = transport.MaxBodyBytes

func threeParts(key string) (body []byte, parts []transport.Message) {
	body = bytes.Repeat([]byte(key+"123456"), 3*partBytes/7)
	for part := range Parts(transport.Message{Body: body, Key: key, Sequence: 9}, partBytes) {
		parts = append(parts, part)
	}
	return body, parts
}

// The checksum is the standard check value of CRC-32C.
func TestStoredPartsOpen(t *testing.T) {
	a := newAssembling(100)
	a.feed(
		transport.Message{Body: []byte("12345"), Headers: map[string]any{"x-runnel-part": "v1 ID 0 2 9 e3069283"}},
		transport.Message{Body: []byte("6789"), Headers: map[string]any{"x-runnel-part": "v1 ID 1 2 9 e3069283", "h": true}},
	)
	assert.Equal(t, []transport.Message{{Offset: 1, Body: []byte("123456789"), Headers: map[string]any{"h": true}}}, a.complete)
}

func TestResentAndInterleavedPartsGiveEachMessageOnce(t *testing.T) {
	bodyA, a := threeParts("a")
	bodyB, b := threeParts("b")
	s := newAssembling(1 << 30)
	s.feed(b[2], a[0], b[0], a[1], a[0], a[1], b[1], a[2], a[0], a[1], a[2], b[2])
	require.Len(t, s.complete, 2)
	assert.True(t, bytes.Equal(bodyA, s.complete[0].Body) && bytes.Equal(bodyB, s.complete[1].Body))
	assert.Equal(t, []scan.Span{{First: 1, Last: 7}, {First: 2, Last: 11}}, s.TakeSpans())
	assert.Equal(t, []uint64{0, 0, 9}, []uint64{a[0].Sequence, a[1].Sequence, s.complete[0].Sequence})
	assert.Empty(t, s.abandoned)
	assert.Zero(t, s.Held.Load())
}

func TestEveryWayOfGivingUpIsReported(t *testing.T) {
	_, a := threeParts("a")
	_, b := threeParts("b")
	_, c := threeParts("c")
	_, d := threeParts("d")
	d[1].Body[0]++
	s := newAssembling(4 * partBytes)
	s.feed(a[0], b[0], b[2], c[0])
	s.Idle(9)
	s.feed(c[1])
	s.Idle(9)
	assert.Len(t, s.abandoned, 2, "a part restarts the clock")
	s.Idle(1)
	s.feed(d...)
	assert.Equal(t, []string{
		"a: incomplete messages passed ReaderConfig.AssemblyBytes",
		"b: a part is missing",
		"c: no further part came within ReaderConfig.AbandonAfter",
		"d: it fails its checksum",
	}, s.abandoned)
	assert.Empty(t, s.complete)
	assert.Zero(t, s.Held.Load())
}

func TestBackfillFetchesThePartsBeforeTheStart(t *testing.T) {
	body, parts := threeParts("a")
	for lost, wantAbandoned := range [][]string{nil, {"a: its first part is out of reach"}} {
		backend := streamtest.New(t, parts[lost:]...)
		end, err := backend.End(t.Context(), "s")
		require.NoError(t, err)
		s, fetched := newAssembling(1<<30), []transport.Message{*end.Last}
		require.NoError(t, s.Backfill(t.Context(), backend, fetched, func(*transport.Message) bool { return true }))
		assert.Equal(t, lost == 0, s.Add(&fetched[0]) && bytes.Equal(body, fetched[0].Body))
		assert.Equal(t, wantAbandoned, s.abandoned)
	}
}

func FuzzParts(f *testing.F) {
	f.Add("v1 ID 0 2 9 e3069283", "v1 ID 1 2 9 e3069283", []byte("12345"), []byte("6789"))
	f.Add("v1 ID 0 4096 268435456 0", "v2", []byte("x"), []byte{})
	f.Fuzz(func(t *testing.T, first, second string, firstBody, secondBody []byte) {
		s := newAssembling(1 << 20)
		s.feed(transport.Message{Body: firstBody, Headers: map[string]any{partHeader: first}},
			transport.Message{Body: secondBody, Headers: map[string]any{partHeader: second}})
		require.LessOrEqual(t, s.Held.Load(), int64(8+4*(len(firstBody)+len(secondBody))))
		for _, m := range s.complete {
			require.LessOrEqual(t, len(m.Body), len(firstBody)+len(secondBody))
		}
	})
}

func claiming(header string, body []byte) transport.Message {
	return transport.Message{Body: body, Headers: map[string]any{partHeader: header}}
}

func TestAClaimedSizeReservesNothing(t *testing.T) {
	s, body := newAssembling(1<<30), make([]byte, 64<<10)
	allocated := streamtest.Allocated(func() {
		for i := range 8 {
			s.feed(claiming(fmt.Sprintf("v1 ID%d 0 4096 268435456 00000000", i), body))
		}
	})
	assert.Less(t, allocated, 8*8*len(body))
	assert.EqualValues(t, 8*len(body), s.Held.Load())
	assert.Empty(t, s.abandoned, "false claims push no message out")
}

func TestAMessageThatGrowsPushesTheStalestOut(t *testing.T) {
	s, body := newAssembling(300), make([]byte, 64)
	s.feed(claiming("v1 A 0 16 1024 00000000", body), claiming("v1 B 0 16 1024 00000000", body))
	assert.Empty(t, s.abandoned)
	s.feed(claiming("v1 A 1 16 1024 00000000", body))
	assert.Len(t, s.abandoned, 1)
	assert.EqualValues(t, 256, s.Held.Load())
	assert.GreaterOrEqual(t, s.find("A"), 0)
}

func TestLastPartsDoNotSearchTheStreamAgain(t *testing.T) {
	const plain, messages = 2000, 50
	var firsts, middles, lasts []transport.Message
	for i := range messages {
		part := func(index int, body string) transport.Message {
			return claiming(fmt.Sprintf("v1 ID%d %d 3 9 e3069283", i, index), []byte(body))
		}
		firsts, middles, lasts = append(firsts, part(0, "123")), append(middles, part(1, "456")), append(lasts, part(2, "789"))
	}
	filler := make([]transport.Message, plain)
	for name, c := range map[string]struct {
		before, read    []transport.Message
		complete, reads int
	}{
		"no first part, read from the start": {nil, slices.Concat(filler, lasts), 0, 0},
		"no first part":                      {filler, lasts, 0, 2 * plain},
		"first parts far back":               {slices.Concat(firsts, filler), slices.Concat(middles, filler, lasts), messages, 2 * plain},
	} {
		backend := &streamtest.Counting{Transport: streamtest.New(t, slices.Concat(c.before, c.read)...)}
		s := newAssembling(1 << 20)
		for i, m := range c.read {
			fetched := []transport.Message{*m.Clone()}
			fetched[0].Stream, fetched[0].Offset = "s", uint64(len(c.before)+i)
			require.NoError(t, s.Backfill(t.Context(), backend, fetched, func(*transport.Message) bool { return true }))
			if IsPart(&m) && s.Add(&fetched[0]) {
				s.complete = append(s.complete, fetched[0])
			}
		}
		assert.Len(t, s.complete, c.complete, name)
		assert.Len(t, s.abandoned, messages-c.complete, name)
		assert.LessOrEqual(t, int(backend.Messages.Load()), c.reads, name)
		assert.Zero(t, s.directory.parts, name)
	}
}
