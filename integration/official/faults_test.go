package official_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"errors"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/native/official"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// Command keys of the stream protocol.
const (
	saslHandshakeResponse = 0x8012
	saslAuthenticate      = 0x0013
)

func changed(t *testing.T, raw string, change func(*url.URL)) string {
	u, err := url.Parse(raw)
	require.NoError(t, err)
	change(u)
	return u.String()
}

func TestDialNamesTheCause(t *testing.T) {
	const secret = "hunter%zz/@2"
	gone := faultproxy.New(t, broker.Nodes[0].NativeAddr)
	require.NoError(t, gone.Close())
	base := broker.NativeURL()
	for raw, want := range map[string]error{
		changed(t, base, func(u *url.URL) { u.User = url.UserPassword("guest", secret) }): transport.ErrAuthentication,
		changed(t, base, func(u *url.URL) { u.User = url.UserPassword("guest", "") }):     transport.ErrAuthentication,
		changed(t, base, func(u *url.URL) { u.Path = "/missing" }):                        transport.ErrVirtualHost,
		changed(t, base, func(u *url.URL) { u.RawQuery = "heartbeat=1" }):                 errors.ErrUnsupported,
		gone.URL(base):   transport.ErrUnreachable,
		broker.AMQPURL(): transport.ErrInvalidURL,
	} {
		_, err := official.Dial(t.Context(), raw, transport.Options{})
		require.ErrorIs(t, err, want)
		require.NotContains(t, err.Error(), "hunter")
	}
}

func TestCallsOutliveASilentPeer(t *testing.T) {
	proxy := faultproxy.New(t, broker.Nodes[0].NativeAddr)
	backend := dial(t, proxy.URL(broker.NativeURL()), transport.Options{DialTimeout: 5 * time.Second})
	name := declare(t)
	_, err := backend.Partitions(t.Context(), name)
	require.NoError(t, err)

	proxy.BlackHole()
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, backend.Delete(brief, name), context.DeadlineExceeded)
	_, err = backend.Partitions(t.Context(), name)
	require.ErrorIs(t, err, transport.ErrUnavailable)

	proxy.Resume()
	partitions, err := backend.Partitions(t.Context(), name)
	require.NoError(t, err)
	require.Equal(t, []string{name}, partitions)
}

func TestPrivateBroker(t *testing.T) {
	own := testbroker.New(t, testbroker.Options{TLS: true})
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()

	t.Run("TLS", func(t *testing.T) {
		trusting := func(ca string) string {
			return "rabbitmq-stream+tls://" + own.Nodes[0].NativeTLSAddr + "?cacertfile=" + url.QueryEscape(ca)
		}
		_, err := official.Dial(ctx, trusting(own.Certs.OtherCA), transport.Options{})
		require.ErrorIs(t, err, transport.ErrTLS)
		roundTrip(ctx, t, trusting(own.Certs.CA))
	})

	secure := "rabbitmq-stream+tls://nobody:wrong@" + own.Nodes[0].NativeTLSAddr +
		"?auth_mechanism=external&cacertfile=" + url.QueryEscape(own.Certs.CA)

	t.Run("ClientCertificate", func(t *testing.T) {
		_, err := official.Dial(ctx, secure, transport.Options{})
		require.ErrorIs(t, err, transport.ErrAuthentication)
		roundTrip(ctx, t, secure+"&"+url.Values{"certfile": {own.Certs.ClientCert}, "keyfile": {own.Certs.ClientKey}}.Encode())
	})

	t.Run("RefusedClientCertificate", func(t *testing.T) {
		stranger, next := selfSigned(t), faultproxy.New(t, own.Nodes[0].NativeTLSAddr)
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			_, err := official.Dial(ctx, secure, transport.Options{Seeds: []string{next.URL(secure)}, TLS: &tls.Config{
				MinVersion: version, MaxVersion: version,
				// From Certificates, Go would send only one whose issuer the broker names.
				GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return stranger, nil },
			}})
			require.ErrorIs(t, err, transport.ErrTLS, tls.VersionName(version))
		}
		require.Zero(t, next.Accepted())
	})

	t.Run("ExternalSendsNoLogin", func(t *testing.T) {
		var logins, leaked atomic.Int64
		watched := relay(t, own.Nodes[0].NativeAddr, func(frame []byte) {
			switch binary.BigEndian.Uint16(frame) {
			case saslHandshakeResponse: // the broker offers it only over TLS
				copy(frame, bytes.ReplaceAll(frame, []byte("AMQPLAIN"), []byte("EXTERNAL")))
			case saslAuthenticate:
				logins.Add(1)
			}
			leaked.Add(int64(bytes.Count(frame, []byte("private"))))
		})
		callback := func(context.Context) (transport.Credentials, error) {
			return transport.Credentials{Username: "private-name", Password: "private-token"}, nil
		}
		for _, options := range []transport.Options{{}, {Credentials: callback}} {
			_, err := official.Dial(ctx, "rabbitmq-stream://private-user:private-word@"+watched+"?auth_mechanism=external", options)
			require.Error(t, err)
		}
		require.EqualValues(t, 2, logins.Load())
		require.Zero(t, leaked.Load())
	})

	t.Run("OddLogin", func(t *testing.T) {
		const user, password, vhost = "a@b:c", "100%/ +?#", "x/y+z%20"
		for _, command := range [][]string{
			{"add_user", user, password}, {"add_vhost", vhost}, {"set_permissions", "-p", vhost, user, ".*", ".*", ".*"},
		} {
			_, err := own.Ctl(ctx, command...)
			require.NoError(t, err)
		}
		login := url.UserPassword(user, password).String()
		roundTrip(ctx, t, "rabbitmq-stream://"+login+"@"+own.Nodes[0].NativeAddr+"/"+url.PathEscape(vhost))
	})

	t.Run("Kill", func(t *testing.T) {
		const count = 20_000
		client := streams.New(dial(t, own.NativeURL(), transport.Options{}))
		defer client.Close()
		require.NoError(t, client.Declare(ctx, "killed", streams.StreamConfig{MaxAge: time.Hour}))
		producer, err := client.NewProducer(ctx, "killed", streams.ProducerConfig{Name: "writer"})
		require.NoError(t, err)
		reader, err := client.NewReader(ctx, "killed", streams.ReaderConfig{From: streams.First()})
		require.NoError(t, err)
		for sequence := uint64(1); sequence <= count; sequence++ {
			require.NoError(t, producer.Send(ctx, streams.Message{Sequence: sequence}))
			switch sequence {
			case count / 4:
				require.NoError(t, producer.Flush(ctx))
			case count / 2:
				require.NoError(t, own.Nodes[0].Kill())
			}
		}
		require.NoError(t, own.Nodes[0].Restart(ctx))
		require.NoError(t, producer.Flush(ctx))
		require.Positive(t, producer.Stats().Reconnects)

		var last uint64
		for m, err := range reader.Messages(ctx) {
			require.NoError(t, err)
			require.Equal(t, last+1, m.Sequence)
			last = m.Sequence
			if last == count {
				break
			}
		}
		require.EqualValues(t, count, last)
	})
}

func selfSigned(t *testing.T) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "guest"}, NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	return &tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}
}

func roundTrip(ctx context.Context, t *testing.T, url string) {
	backend := dial(t, url, transport.Options{})
	client := streams.New(backend)
	defer client.Close()
	require.NoError(t, client.Declare(ctx, "trip", streams.StreamConfig{MaxAge: time.Hour}))
	producer, err := client.NewProducer(ctx, "trip", streams.ProducerConfig{})
	require.NoError(t, err)
	require.NoError(t, producer.Publish(ctx, streams.Message{Body: []byte("there")}))
	end, err := backend.End(ctx, "trip")
	require.NoError(t, err)
	require.Equal(t, "there", string(end.Last.Body))
}
