package integration_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	amqp10 "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	official "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/sandbox"
	"github.com/runnel/runnel/streams"
)

// writing is one way to publish that a row of the table stands for.
type writing struct {
	over     protocol
	config   streams.ProducerConfig
	messages []streams.Message
}

func overBoth(config streams.ProducerConfig, messages ...streams.Message) []writing {
	return []writing{{native, config, messages}, {amqp, config, messages}}
}

// tableRows has the writings for each row of "What other clients can read", by its first cell.
func tableRows() map[string][]writing {
	type config = streams.ProducerConfig
	fields := sample()
	fields.Headers = map[string]any{"text": "häagen", "bool": true, "int32": int32(-32), "uint8": uint8(8), "uint32": uint32(1 << 20)}
	fields.Envelope = &streams.Envelope{Exchange: "shop", RoutingKey: "orders.eu", ReplyTo: "answers", Subject: "subject"}
	var otherHeaders []writing
	for i, value := range []any{1, int64(1 << 40), int8(1), int16(1), uint16(1), float32(0.5), 0.5, fields.Time, nil, false, "", int32(0)} {
		m := streams.Message{Body: []byte("body"), Headers: map[string]any{"header": value}}
		otherHeaders = append(otherHeaders, writing{protocols[i%2], config{}, []streams.Message{m}})
	}
	// Sequences have a short and a long encoding.
	named := append(sequenced(1, 300), streams.Message{Body: []byte("high"), Sequence: 1<<63 - 1})
	naming := func(p protocol) []writing {
		return []writing{{p, config{Name: "writer"}, named}, {p, config{Deduplicate: true}, numbered(1, 3)}}
	}
	packing := []writing{{native, config{Pack: true}, numbered(1, 100)}}
	var compressing []writing
	for _, codec := range []streams.Compression{streams.Gzip, streams.Snappy, streams.LZ4, streams.Zstd} {
		compressing = append(compressing, writing{native, config{Compression: codec}, numbered(1, 100)})
	}
	return map[string][]writing{
		"A body and its properties, with headers that are text, `true`, or an `int32`, `uint8` or `uint32` other than 0": overBoth(config{}, fields),
		"Any other header, such as an `int`, a float, a time, `false` or `\"\"`":                                         otherHeaders,
		"`Name` or `Deduplicate`, over the native protocol":                                                              naming(native),
		"`Name` or `Deduplicate`, over AMQP":                                                                             naming(amqp),
		"`Pack`":                                                                                                         packing,
		"`Compression` without `Bundle`":                                                                                 compressing,
		"`Bundle`":                                                                                                       overBoth(config{Bundle: true}, numbered(1, 100)...),
		"`Split`, for a body over 1,000,000 bytes":                                                                       overBoth(config{Split: true}, streams.Message{Body: randomBytes(streams.MaxBodyBytes + 1)}),
	}
}

// documentedRows returns, for each row, whether each client is said to read it.
func documentedRows(t *testing.T) map[string][]bool {
	page, err := os.ReadFile("../docs/messages.md")
	require.NoError(t, err)
	_, table, found := strings.Cut(string(page), "| rabbitmq-stream-go-client 1.8.3 | amqp091-go | rabbitmq-stream-js-client 1.0.0 |\n|---|---|---|---|\n")
	require.True(t, found)
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string][]bool{}
	for line := range strings.Lines(table) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		for _, cell := range cells[1:] {
			require.Regexp(t, `^(Yes|No)\b`, cell)
			rows[cells[0]] = append(rows[cells[0]], strings.HasPrefix(cell, "Yes"))
		}
	}
	return rows
}

type offsetAndBody struct {
	Offset uint64
	Body   []byte
}

func (m offsetAndBody) isLast() bool { return string(m.Body) == "end" }

func TestTheTableOfWhatOtherClientsCanRead(t *testing.T) {
	t.Parallel()
	installing, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	dir := t.TempDir()
	node, err := sandbox.NodeProject(installing, "testdata/node", dir)
	require.NoError(t, err)

	documented := documentedRows(t)
	require.Len(t, documented, len(tableRows()))
	for row, writings := range tableRows() {
		require.Len(t, documented[row], 3, row)
		for i, w := range writings {
			t.Run(fmt.Sprintf("%.45s/%d", row, i), func(t *testing.T) {
				t.Parallel()
				stream, client := newStream(t, streams.StreamConfig{}), connect(t, native)
				publish(t, client, stream, streams.Message{Body: []byte("start")})
				publishWith(t, connect(t, w.over), stream, w.config, w.messages...)
				publish(t, client, stream, streams.Message{Body: []byte("end")})
				var want []offsetAndBody
				for _, m := range read(t, client, stream, everything()) {
					want = append(want, offsetAndBody{m.Offset, m.Body})
				}
				require.Len(t, want, len(w.messages)+2)

				var reads []bool
				for _, got := range [][]offsetAndBody{officialToEnd(t, stream), amqpToEnd(t, stream), nodeToEnd(t, node, dir, stream)} {
					reads = append(reads, reflect.DeepEqual(want, got))
				}
				assert.Equal(t, documented[row], reads)
			})
		}
	}
}

func officialToEnd(t *testing.T, stream string) (got []offsetAndBody) {
	deliveries := make(chan offsetAndBody, 1000)
	consumer, err := officialClient(t).NewConsumer(stream, func(c official.ConsumerContext, m *amqp10.Message) {
		deliveries <- offsetAndBody{uint64(c.Consumer.GetOffset()), m.GetData()}
	}, officialFromFirst())
	require.NoError(t, err)
	defer consumer.Close()
	for len(got) == 0 || !got[len(got)-1].isLast() {
		got = append(got, receive(t, deliveries))
	}
	return got
}

// amqpToEnd also ends if the broker closes the channel over a message.
func amqpToEnd(t *testing.T, stream string) (got []offsetAndBody) {
	ch, ctx := amqpChannel(t, shared.get(t)), bounded(t)
	require.NoError(t, ch.Qos(1000, 0, false))
	deliveries, err := ch.ConsumeWithContext(ctx, stream, "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"})
	require.NoError(t, err)
	for d := range deliveries {
		got = append(got, offsetAndBody{uint64(d.Headers["x-stream-offset"].(int64)), d.Body})
		if got[len(got)-1].isLast() {
			break
		}
	}
	require.NoError(t, ctx.Err())
	return got
}

// nodeToEnd allows the client to crash, but only while it decodes messages.
func nodeToEnd(t *testing.T, node, dir, stream string) (got []offsetAndBody) {
	var stderr bytes.Buffer
	reader := exec.CommandContext(bounded(t), node, filepath.Join(dir, "read.js"), stream)
	reader.Env, reader.Stderr = append(os.Environ(), "RUNNEL_URL="+shared.get(t).NativeURL()), &stderr
	output, err := reader.Output()
	if err != nil {
		require.Regexp(t, `decodeMessage|decodeDeliverResponse`, stderr.String(), err)
	}
	for lines := json.NewDecoder(bytes.NewReader(output)); lines.More(); {
		var m offsetAndBody
		if lines.Decode(&m) != nil { // cut short by the crash
			break
		}
		got = append(got, m)
	}
	return got
}
