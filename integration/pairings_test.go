package integration_test

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// texts are UTF-8 without NUL, and often exactly as long as allowed.
func texts(limit int) *rapid.Generator[string] {
	runes := rapid.Rune().Filter(func(r rune) bool { return r != 0 })
	return rapid.OneOf(
		rapid.StringOfN(runes, 0, -1, limit),
		rapid.Map(rapid.StringOfN(runes, 0, 8, -1), func(s string) string { return s + strings.Repeat("a", limit-len(s)) }),
		rapid.SampledFrom([]string{"", "7", "/queues/q", "X-upper", "550e8400-e29b-41d4-a716-446655440000"}),
	)
}

func wholeSeconds() *rapid.Generator[time.Time] {
	last := time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC).Unix()
	return rapid.Map(rapid.Int64Range(0, last), func(s int64) time.Time { return time.Unix(s, 0).In(time.FixedZone("", 3600)) })
}

func headerValues() []*rapid.Generator[any] {
	return []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(),
		rapid.Int().AsAny(), rapid.Int8().AsAny(), rapid.Int16().AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(),
		rapid.Uint8().AsAny(), rapid.Uint16().AsAny(), rapid.Uint32().AsAny(),
		rapid.Float32Range(-math.MaxFloat32, math.MaxFloat32).AsAny(), rapid.Float64Range(-math.MaxFloat64, math.MaxFloat64).AsAny(),
		wholeSeconds().AsAny(), texts(4096).AsAny(),
	}
}

func validMessages() *rapid.Generator[streams.Message] {
	short, ascii := texts(255), rapid.StringMatching(`[\x01-\x7f]{0,255}`)
	keys := short.Filter(func(key string) bool {
		return key != "" && key != "CC" && key != "BCC" && !strings.HasPrefix(key, "x-")
	})
	return rapid.Custom(func(t *rapid.T) streams.Message {
		m := streams.Message{Body: rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "body")}
		if rapid.Bool().Draw(t, "has headers") {
			m.Headers = map[string]any{}
			for _, values := range headerValues() {
				m.Headers[keys.Draw(t, "key")] = values.Draw(t, "value")
			}
		}
		for _, field := range []*string{&m.Key, &m.Filter, &m.ID, &m.CorrelationID, &m.Type, &m.AppID} {
			if rapid.Bool().Draw(t, "has field") {
				*field = short.Draw(t, "field")
			}
		}
		m.ContentType, m.ContentEncoding = ascii.Draw(t, "content type"), ascii.Draw(t, "content encoding")
		if rapid.Bool().Draw(t, "has time") {
			m.Time = wholeSeconds().Draw(t, "time")
		}
		return m
	})
}

// asDelivered applies the documented changes.
func asDelivered(m streams.Message) streams.Message {
	if len(m.Body) == 0 {
		m.Body = nil
	}
	m.Time, m.Headers = m.Time.UTC(), maps.Clone(m.Headers)
	for key, value := range m.Headers {
		switch v := value.(type) {
		case int:
			m.Headers[key] = int64(v)
		case time.Time:
			m.Headers[key] = v.UTC()
		}
	}
	return m
}

// pairings publishes to one stream in every way, and reads it over both protocols.
type pairings struct {
	stream   string
	clients  map[protocol]*streams.Client
	writers  []writer
	next     uint64 // offset
	sequence uint64
}

type writer struct {
	label, name string
	bundles     bool
	*streams.Producer
}

func newPairings(t *testing.T) *pairings {
	ps := &pairings{stream: newStream(t, streams.StreamConfig{}), clients: map[protocol]*streams.Client{}}
	for _, p := range protocols {
		ps.clients[p] = connect(t, p)
		for _, config := range []streams.ProducerConfig{
			{}, {Pack: true}, {Name: pick(p, worker, colleague)}, {Bundle: true}, {Bundle: true, Compression: pick(p, streams.Gzip, streams.Zstd)},
		} {
			label := fmt.Sprintf("%s, Pack %t, Bundle %t, %v, Name %q", p, config.Pack, config.Bundle, config.Compression, config.Name)
			ps.writers = append(ps.writers, writer{label, config.Name, config.Bundle, newProducer(t, ps.clients[p], ps.stream, config)})
		}
	}
	return ps
}

func (ps *pairings) check(t *testing.T, r require.TestingT, messages []streams.Message) {
	ctx, from := bounded(t), ps.next
	var want []streams.Message
	for _, w := range ps.writers {
		var batch []streams.Message
		for i, m := range messages {
			if w.name != "" {
				ps.sequence++
				m.Sequence = ps.sequence
			}
			batch = append(batch, m)
			if w.bundles && i > 0 && m.Filter == messages[i-1].Filter {
				m.Index = want[len(want)-1].Index + 1
			} else {
				ps.next++
			}
			m.Stream, m.Offset, m.Producer = ps.stream, ps.next-1, w.name
			want = append(want, asDelivered(m))
		}
		require.NoError(r, w.Publish(ctx, batch...), w.label)
	}
	for _, p := range protocols {
		got, err := tryRead(ctx, ps.clients[p], ps.stream, streams.ReaderConfig{From: streams.Offset(from), Until: streams.Offset(ps.next - 1)})
		require.NoError(r, err)
		require.Len(r, got, len(want))
		for i := range want {
			require.Equal(r, want[i], got[i], "written over %s, read over %s", ps.writers[i/len(messages)].label, p)
		}
	}
}

func TestEveryPairingDeliversWhatWasSent(t *testing.T) {
	t.Parallel()
	ps, batches := newPairings(t), rapid.SliceOfN(validMessages(), 1, 5)
	rapid.Check(t, func(r *rapid.T) { ps.check(t, r, batches.Draw(r, "messages")) })
}

func TestEveryPairingCarriesTheLargestMessage(t *testing.T) {
	t.Parallel()
	full := strings.Repeat("f", 255)
	m := streams.Message{
		Body: bytes.Repeat([]byte{0xa5}, streams.MaxBodyBytes), Headers: map[string]any{},
		Key: full, Filter: full, ID: full, CorrelationID: full, ContentType: full, ContentEncoding: full, Type: full, AppID: full,
	}
	const headers, overhead = 10, 16 + 1
	for _, key := range numbers(0, headers-1) {
		m.Headers[key] = strings.Repeat("h", transport.MaxHeaderBytes/headers-overhead)
	}
	newPairings(t).check(t, t, []streams.Message{m})
}
