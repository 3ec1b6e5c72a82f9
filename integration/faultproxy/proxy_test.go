package faultproxy_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/runnel/runnel/integration/faultproxy"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listen(t *testing.T) *net.TCPListener {
	t.Helper()
	target, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	require.NoError(t, target.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { target.Close() })
	return target
}

func setUp(t *testing.T) (*faultproxy.Proxy, net.Listener) {
	target := listen(t)
	return faultproxy.New(t, target.Addr().String()), target
}

func dial(t *testing.T, p *faultproxy.Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func connect(t *testing.T, p *faultproxy.Proxy, target net.Listener) (client, broker net.Conn) {
	t.Helper()
	client = dial(t, p)
	broker, err := target.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { broker.Close() })
	return client, broker
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func requirePasses(t *testing.T, from, to net.Conn) {
	t.Helper()
	send(t, from, "ping")
	require.NoError(t, to.SetReadDeadline(time.Now().Add(patience)))
	got := make([]byte, 4)
	_, err := io.ReadFull(to, got)
	require.NoError(t, err)
	require.Equal(t, "ping", string(got))
}

// rest returns what arrives before the connection ends.
func rest(t *testing.T, conn net.Conn) string {
	t.Helper()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(patience)))
	got, err := io.ReadAll(conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	return string(got)
}

func requireSilent(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestForwardsBytesAndClose(t *testing.T) {
	p, target := setUp(t)
	client, broker := connect(t, p, target)
	requirePasses(t, client, broker)
	requirePasses(t, broker, client)
	require.Equal(t, 1, p.Connections())

	send(t, broker, "bye")
	broker.Close()
	require.Equal(t, "bye", rest(t, client))
	client.Close()
	require.Eventually(t, func() bool { return p.Connections() == 0 }, patience, time.Millisecond)
	require.Equal(t, 1, p.Accepted())
}

func TestRoundRobinSkipsDeadTargets(t *testing.T) {
	a, dead, b := listen(t), listen(t), listen(t)
	p := faultproxy.New(t, a.Addr().String(), dead.Addr().String(), b.Addr().String())
	dead.Close()
	for _, target := range []net.Listener{a, b, a, b} {
		client, broker := connect(t, p, target)
		requirePasses(t, client, broker)
	}
	a.Close()
	b.Close()
	require.Empty(t, rest(t, dial(t, p)))
}

func TestCutEndsOnlyCurrentConnections(t *testing.T) {
	p, target := setUp(t)
	client, broker := connect(t, p, target)
	p.Cut()
	require.Zero(t, p.Connections())
	require.Empty(t, rest(t, client))
	require.Empty(t, rest(t, broker))

	client, broker = connect(t, p, target)
	requirePasses(t, client, broker)
}

func TestCutAfterIsExactAndFiresOnce(t *testing.T) {
	for _, d := range []faultproxy.Direction{faultproxy.ToBroker, faultproxy.ToClient} {
		p, target := setUp(t)
		p.CutAfter(d, 7)
		from, to := connect(t, p, target)
		if d == faultproxy.ToClient {
			from, to = to, from
		}
		requirePasses(t, to, from)
		requirePasses(t, from, to)
		send(t, from, "abcdef")
		require.Equal(t, "abc", rest(t, to))
		require.Empty(t, rest(t, from))

		client, broker := connect(t, p, target)
		for range 2 {
			requirePasses(t, client, broker)
			requirePasses(t, broker, client)
		}
	}
}

func TestCutHandshakes(t *testing.T) {
	for _, want := range []string{"", "he"} {
		p, target := setUp(t)
		p.CutHandshakes(2, len(want))
		for range 2 {
			client, broker := connect(t, p, target)
			requirePasses(t, client, broker)
			send(t, broker, "hello")
			require.Equal(t, want, rest(t, client))
		}
		client, broker := connect(t, p, target)
		requirePasses(t, broker, client)
	}
}

func TestStallLosesNothing(t *testing.T) {
	p, target := setUp(t)
	client, broker := connect(t, p, target)
	p.Stall()
	want := make([]byte, 8<<20)
	rand.Read(want)
	written := make(chan error, 1)
	go func() {
		_, err := client.Write(want)
		client.Close()
		written <- err
	}()
	requireSilent(t, broker)
	p.Resume()
	require.True(t, bytes.Equal(want, []byte(rest(t, broker))))
	require.NoError(t, <-written)
}

func TestBlackHoleOutlastsResumeAndHidesClose(t *testing.T) {
	p, target := setUp(t)
	client, broker := connect(t, p, target)
	p.BlackHole()
	late := dial(t, p)
	require.Eventually(t, func() bool { return p.Accepted() == 2 }, patience, time.Millisecond)
	p.Resume()

	send(t, client, "lost")
	requireSilent(t, broker)
	broker.Close()
	requireSilent(t, client)
	requireSilent(t, late)

	fresh, freshBroker := connect(t, p, target)
	requirePasses(t, fresh, freshBroker)

	require.NoError(t, p.Close())
	require.Empty(t, rest(t, client))
	require.Empty(t, rest(t, late))
}

func TestRefuseSparesCurrentConnections(t *testing.T) {
	p, target := setUp(t)
	client, broker := connect(t, p, target)
	p.Refuse()
	require.Empty(t, rest(t, dial(t, p)))
	requirePasses(t, client, broker)
	p.Resume()
	client, broker = connect(t, p, target)
	requirePasses(t, client, broker)
	require.Equal(t, 3, p.Accepted())
}

func TestURLChangesOnlyTheHost(t *testing.T) {
	p, _ := setUp(t)
	require.Equal(t, "amqp://u:p@"+p.Addr()+"/%2f?heartbeat=1", p.URL("amqp://u:p@localhost:5672/%2f?heartbeat=1"))
}

func TestStartRejectsBadTargets(t *testing.T) {
	_, err := faultproxy.Start()
	require.ErrorContains(t, err, "no targets")
	_, err = faultproxy.Start("localhost")
	require.ErrorContains(t, err, "host:port")
}
