package integration_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// mqttConnection has as much of MQTT 5 as it takes to publish.
type mqttConnection struct {
	t       *testing.T
	conn    net.Conn
	replies *bufio.Reader
}

func mqttText(text string) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...)
}

func mqttSized(parts ...[]byte) []byte {
	content := slices.Concat(parts...)
	return append(binary.AppendUvarint(nil, uint64(len(content))), content...)
}

func dialMQTT(t *testing.T, address string) mqttConnection {
	conn, err := new(net.Dialer).DialContext(bounded(t), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	c := mqttConnection{t, conn, bufio.NewReader(conn)}
	const connect, version, loginAndCleanStart = 0x10, 5, 0xc2
	reply := c.call(connect, mqttText("MQTT"), []byte{version, loginAndCleanStart, 0, 0}, mqttSized(), mqttText(uniqueName()), mqttText("guest"), mqttText("guest"))
	require.Zero(t, reply[1], "the reason code")
	return c
}

func (c mqttConnection) call(kind byte, parts ...[]byte) (reply []byte) {
	_, err := c.conn.Write(append([]byte{kind}, mqttSized(parts...)...))
	require.NoError(c.t, err)
	_, err = c.replies.ReadByte()
	require.NoError(c.t, err)
	size, err := binary.ReadUvarint(c.replies)
	require.NoError(c.t, err)
	reply = make([]byte, size)
	_, err = io.ReadFull(c.replies, reply)
	require.NoError(c.t, err)
	return reply
}

// publish returns once the message is confirmed.
func (c mqttConnection) publish(topic, body string, properties ...[]byte) {
	const publishAtLeastOnce = 0x32
	reply := c.call(publishAtLeastOnce, mqttText(topic), []byte{0, 1}, mqttSized(properties...), []byte(body))
	require.True(c.t, len(reply) == 2 || reply[2] == 0, "the reply is %x", reply)
}

func TestMQTTMessagesKeepTheirTopicAndParkFaithfully(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		stream, client := declareOn(t, b, uniqueName(), streams.StreamConfig{}), dial(t, p.url(b))
		require.NoError(t, amqpChannel(t, b).QueueBind(stream, stream+".#", "amq.topic", false, nil))
		const isText, expiry, contentType, responseTopic, correlation, user = 1, 2, 3, 8, 9, 0x26
		sensor := dialMQTT(t, b.Nodes[0].MQTTAddr)
		sensor.publish(stream+"/kitchen/temperature", "21.5")
		sensor.publish(stream+"/hall/état", "open", []byte{isText, 1}, []byte{expiry, 0, 0, 0, 60},
			[]byte{contentType}, mqttText("text/plain"), []byte{responseTopic}, mqttText("answers/1"), []byte{correlation}, mqttText("\xff\x00"),
			[]byte{user}, mqttText("unit"), mqttText("°C"), []byte{user}, mqttText("x-trace"), mqttText("7"))
		sensor.publish(stream+"/hall/bell", "")

		originals := read(t, client, stream, everything())
		require.Equal(t, []string{"21.5", "open", ""}, bodies(originals))
		for i, key := range []string{".kitchen.temperature", ".hall.état", ".hall.bell"} {
			assert.Equal(t, "amq.topic", originals[i].Exchange())
			assert.Equal(t, stream+key, originals[i].RoutingKey())
			assert.False(t, originals[i].Partial)
		}
		assert.Subset(t, originals[1].Headers, map[string]any{"unit": "°C", "x-trace": "7", "x-correlation-id": []byte("\xff\x00")})
		assert.Contains(t, originals[1].ReplyTo(), "answers.1")
		assert.Equal(t, "text/plain", originals[1].ContentType)

		require.NoError(t, newReader(t, client, stream, everything()).Run(bounded(t), func(context.Context, *streams.Message) error {
			return streams.Park(errors.New("not now"))
		}))
		for _, reader := range protocols {
			copies := read(t, dial(t, reader.url(b)), stream+".parked", everything())
			for i := range copies {
				for _, key := range []string{streams.SourceStreamHeader, streams.SourceOffsetHeader, streams.SourceReaderHeader, streams.CauseHeader} {
					delete(copies[i].Headers, key)
				}
				if copies[i].Stream = stream; len(copies[i].Headers) == 0 {
					copies[i].Headers = nil
				}
			}
			assert.Equal(t, originals, copies, reader)
		}
	})
}
