package official_test

import (
	"encoding/binary"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// relay returns an address that leads to target. Each frame, in either direction,
// first goes to inspect, which may change it in place.
func relay(t *testing.T, target string, inspect func(frame []byte)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	forward := func(to, from net.Conn) {
		defer to.Close()
		for size := make([]byte, 4); ; {
			if _, err := io.ReadFull(from, size); err != nil {
				return
			}
			frame := make([]byte, binary.BigEndian.Uint32(size))
			if _, err := io.ReadFull(from, frame); err != nil {
				return
			}
			inspect(frame)
			_, _ = to.Write(append(size, frame...)) // the other direction meets the error too
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				client.Close()
				continue
			}
			go forward(client, server)
			go forward(server, client)
		}
	}()
	return listener.Addr().String()
}
