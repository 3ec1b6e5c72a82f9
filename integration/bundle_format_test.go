package integration_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func TestAnotherLibraryOpensABundle(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		for _, codec := range []streams.Compression{streams.NoCompression, streams.Gzip} {
			stream, sent := newStream(t, streams.StreamConfig{}), append(sequenced(5, 7), sequenced(20, 21)...)
			for i := range sent {
				m := &sent[i]
				m.Key, m.ID, m.Filter = "key "+string(m.Body), "id "+string(m.Body), "red"
				m.Headers = map[string]any{"place": int64(i), "text": strings.Repeat("t", 300)}
			}
			publishWith(t, connect(t, p), stream, streams.ProducerConfig{Name: worker, Bundle: true, Compression: codec}, sent...)

			ch := amqpChannel(t, shared.get(t))
			deliveries, err := firstDelivery(ch, stream)
			require.NoError(t, err)
			d := receive(t, deliveries)
			require.NoError(t, ch.Close())
			assert.Equal(t, 0x80|byte(codec)<<4, d.Body[0])
			assert.EqualValues(t, len(d.Body)-11, binary.BigEndian.Uint32(d.Body[7:]))
			assert.Subset(t, d.Headers, map[string]any{"x-runnel-producer": worker, "x-runnel-sequence": int64(21), "x-stream-filter-value": "red"})

			got, err := openBundle(d)
			require.NoError(t, err)
			assert.Equal(t, []int64{5, 6, 7, 20, 21}, sequencesOf(got))
			for i, m := range got {
				assert.Equal(t, [][]byte{sent[i].Body}, m.Data)
				assert.Equal(t, sent[i].Headers, m.ApplicationProperties)
				assert.Equal(t, sent[i].Key, m.Annotations["x-runnel-key"])
				assert.Equal(t, sent[i].ID, m.Properties.MessageID)
			}
		}
	})
}
