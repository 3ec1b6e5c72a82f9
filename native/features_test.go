package native

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// oldBroker returns the URL of a peer that claims a version, and lists only the
// first version of Publish. It holds the stream "plain", takes any other name for
// a super stream, and agrees to every request.
func oldBroker(t *testing.T, version string) string {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { serveAs(version, socket) })
		}
	})
	return "rabbitmq-stream://" + listener.Addr().String()
}

func serveAs(version string, socket net.Conn) {
	defer socket.Close()
	self := socket.LocalAddr().(*net.TCPAddr)
	host, port, _ := net.SplitHostPort(self.String())
	for frames := wire.NewReader(socket); ; {
		key, err := frames.Next()
		if err != nil {
			return
		}
		content, _ := frames.Borrow() // Next meets the error too
		request := wire.NewFields(content)
		id := request.Uint32()
		reply := wire.NewResponse(key, id)
		switch key {
		case wire.Tune, wire.Heartbeat:
			continue
		case wire.Publish:
			if version != limitingVersion {
				continue
			}
			reply = answerEntry(content)
		case wire.PeerProperties:
			reply = reply.Properties(map[string]string{"version": version})
		case wire.SASLHandshake:
			reply = reply.Texts("PLAIN")
		case wire.SASLAuthenticate:
			_, _ = socket.Write(reply.Bytes())
			reply = wire.NewCommand(wire.Tune).Uint32(1 << 20).Uint32(60)
		case wire.Open:
			reply = reply.Properties(map[string]string{"advertised_host": host, "advertised_port": port})
		case wire.CommandVersions:
			reply = reply.Uint32(1).Uint16(uint16(wire.Publish)).Uint16(1).Uint16(1)
		case wire.Metadata:
			reply = wire.NewCommand(key | wire.Response).Uint32(id).
				Uint32(1).Uint16(0).Text(host).Uint32(uint32(self.Port)).
				Uint32(1).Text("plain").Uint16(uint16(wire.OK)).Uint16(0).Uint32(0)
		case wire.Delete:
			if request.Text() != "plain" {
				reply = wire.NewCommand(key | wire.Response).Uint32(id).Uint16(uint16(wire.StreamDoesNotExist))
			}
		case wire.Partitions:
			reply = reply.Texts("super-0")
		}
		_, _ = socket.Write(reply.Bytes())
	}
}

func TestBrokerWithoutStatisticsIsRefused(t *testing.T) {
	backend, err := Dial(t.Context(), oldBroker(t, "3.10.25"), transport.Options{})
	if err == nil {
		backend.Close()
	}
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "RabbitMQ 3.10.25 has no stream statistics")

	for _, version := range []string{"3.11.0", "4.0.0", "unknown"} {
		backend, err := Dial(t.Context(), oldBroker(t, version), transport.Options{})
		require.NoError(t, err, version)
		backend.Close()
	}
}

func TestMissingFeaturesAreRefusedByName(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	backend, err := Dial(ctx, oldBroker(t, "3.12.14"), transport.Options{})
	require.NoError(t, err)
	defer backend.Close()
	lacks := func(feature string, err error) {
		t.Helper()
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "RabbitMQ 3.12.14 has no "+feature)
	}
	subscribe := func(filters ...string) error {
		_, err := backend.Subscribe(ctx, transport.SubscriptionConfig{Stream: "plain", Filters: filters})
		return err
	}
	publisher, err := backend.OpenPublisher(ctx, transport.PublisherConfig{Stream: "plain"})
	require.NoError(t, err)
	send := func(filter string) error {
		batch := publisher.NewBatch()
		require.True(t, batch.Append(transport.Message{Filter: filter}))
		return publisher.Send(ctx, batch)
	}

	lacks("filtering", subscribe("red"))
	lacks("filtering", send("red"))
	lacks("commands to manage super streams", backend.Declare(ctx, transport.Declaration{Name: "super", Partitions: 1}))
	lacks("commands to manage super streams", backend.Delete(ctx, "super"))

	assert.NoError(t, subscribe())
	assert.NoError(t, send(""))
	assert.NoError(t, backend.Declare(ctx, transport.Declaration{Name: "plain"}))
	assert.NoError(t, backend.Delete(ctx, "plain"))
}
