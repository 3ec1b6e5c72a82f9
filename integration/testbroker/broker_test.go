package testbroker_test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/url"
	"os"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
)

// Booting is slow, so one broker serves all the cases.
func TestPrivateBroker(t *testing.T) {
	b := testbroker.New(t, testbroker.Options{TLS: true, OAuth: true, Management: true, Config: "channel_max = 77"})
	node := b.Nodes[0]

	t.Run("config and version", func(t *testing.T) {
		conn, err := amqp.Dial(b.AMQPURL())
		require.NoError(t, err)
		defer conn.Close()
		require.EqualValues(t, 77, conn.Config.ChannelMax)
		require.Regexp(t, `^\d+\.\d+\.\d+`, b.Version())
	})

	t.Run("TLS", func(t *testing.T) {
		for _, addr := range []string{node.NativeTLSAddr, node.AMQPTLSAddr} {
			conn, err := tls.Dial("tcp", addr, trusting(t, b.Certs.CA))
			require.NoError(t, err)
			conn.Close()
			_, err = tls.Dial("tcp", addr, trusting(t, b.Certs.OtherCA))
			require.ErrorAs(t, err, new(x509.UnknownAuthorityError))
		}
		pair, err := tls.LoadX509KeyPair(b.Certs.ClientCert, b.Certs.ClientKey)
		require.NoError(t, err)
		config := trusting(t, b.Certs.CA)
		config.Certificates = []tls.Certificate{pair}
		conn, err := amqp.DialTLS_ExternalAuth("amqps://"+node.AMQPTLSAddr, config)
		require.NoError(t, err)
		conn.Close()
	})

	t.Run("OAuth", func(t *testing.T) {
		withToken := func(lifetime time.Duration) string {
			return (&url.URL{Scheme: "amqp", User: url.UserPassword("", b.Token(lifetime)), Host: node.AMQPAddr}).String()
		}
		require.NoError(t, withChannel(t, withToken(time.Minute), declare))
		_, err := amqp.Dial(withToken(-time.Minute))
		require.ErrorIs(t, err, amqp.ErrCredentials)
	})

	t.Run("shared through the environment", func(t *testing.T) {
		t.Setenv(testbroker.EnvNativeURL, b.NativeURL())
		t.Setenv(testbroker.EnvAMQPURL, b.AMQPURL())
		shared := testbroker.New(t, testbroker.Options{})
		require.Equal(t, node.NativeAddr, shared.Nodes[0].NativeAddr)
		require.Equal(t, b.Version(), shared.Version())
		require.ErrorIs(t, shared.Nodes[0].Kill(), testbroker.ErrShared)
	})

	t.Run("data survives a kill", func(t *testing.T) {
		require.NoError(t, withChannel(t, b.AMQPURL(), declare))
		// Before 4.2 metadata is in Mnesia, which can lose its last writes to a kill.
		_, err := b.Ctl(t.Context(), "eval", "mnesia:sync_log().")
		require.NoError(t, err)
		require.NoError(t, node.Kill())
		requireClosed(t, node.AMQPAddr)
		require.NoError(t, node.Restart(t.Context()))
		// A stream can come back a moment after its node.
		require.Eventually(t, func() bool { return withChannel(t, b.AMQPURL(), find) == nil }, 30*time.Second, 100*time.Millisecond)
	})

	require.NoError(t, b.Stop())
	requireClosed(t, node.NativeAddr)
}

func TestHalfAnEnvironmentIsAnError(t *testing.T) {
	t.Setenv(testbroker.EnvNativeURL, "")
	t.Setenv(testbroker.EnvAMQPURL, "amqp://127.0.0.1:1/")
	_, err := testbroker.Start(t.Context(), testbroker.Options{})
	require.ErrorContains(t, err, testbroker.EnvNativeURL)
}

func TestNoSourceNamesTheChoices(t *testing.T) {
	t.Setenv("PATH", "")
	t.Setenv(testbroker.EnvVersion, "0.0.1")
	// A cluster cannot come from Docker or the environment.
	_, err := testbroker.Start(t.Context(), testbroker.Options{Nodes: 3})
	for _, choice := range []string{testbroker.EnvNativeURL, "Docker", "rabbitmq-server", "micromamba"} {
		require.ErrorContains(t, err, choice)
	}
}

func trusting(t *testing.T, caFile string) *tls.Config {
	t.Helper()
	ca, err := os.ReadFile(caFile)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(ca))
	return &tls.Config{RootCAs: roots}
}

func withChannel(t *testing.T, url string, use func(*amqp.Channel) error) error {
	t.Helper()
	conn, err := amqp.Dial(url)
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	return use(ch)
}

func declare(ch *amqp.Channel) error {
	_, err := ch.QueueDeclare("kept", true, false, false, false, amqp.Table{"x-queue-type": "stream"})
	return err
}

func find(ch *amqp.Channel) error {
	_, err := ch.QueueDeclarePassive("kept", true, false, false, false, nil)
	return err
}

func requireClosed(t *testing.T, addr string) {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	require.Error(t, err, "%s still accepts", addr)
}
