package integration_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/streams"
)

func trusting(t *testing.T, caFile string) *tls.Config {
	pem, err := os.ReadFile(caFile)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(pem))
	return &tls.Config{RootCAs: roots}
}

func roundTrip(t *testing.T, client *streams.Client) {
	t.Helper()
	stream := uniqueName()
	require.NoError(t, client.Declare(bounded(t), stream, weekly()))
	publish(t, client, stream, numbered(1, 100)...)
	assert.Equal(t, numbers(1, 100), bodies(read(t, client, stream, everything())))
}

func TestTLS(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		secure := p.tlsScheme() + p.tlsAddress(b)
		roundTrip(t, dial(t, secure, streams.WithTLS(trusting(t, b.Certs.CA))))
		roundTrip(t, dial(t, secure+"?"+url.Values{"cacertfile": {b.Certs.CA}, "server_name_indication": {"localhost"}}.Encode()))
	})
}

func TestLoginByClientCertificate(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		// The password is wrong, so only the certificate can be the login.
		external := withPassword(p.tlsScheme(), p.tlsAddress(b)) + "?auth_mechanism=external"
		config := trusting(t, b.Certs.CA)
		err := refusedDial(t, external, secret, streams.WithTLS(config.Clone()))
		assert.ErrorIs(t, err, streams.ErrAuthentication)
		assert.ErrorContains(t, err, "EXTERNAL needs a client certificate")

		certificate, err := tls.LoadX509KeyPair(b.Certs.ClientCert, b.Certs.ClientKey)
		require.NoError(t, err)
		config.Certificates = []tls.Certificate{certificate}
		err = refusedDial(t, withPassword(p.scheme(), p.address(b))+"?auth_mechanism=external", secret, streams.WithTLS(config))
		assert.ErrorIs(t, err, streams.ErrAuthentication)
		assert.ErrorContains(t, err, "takes a TLS scheme")

		roundTrip(t, dial(t, external, streams.WithTLS(config)))
		files := url.Values{"cacertfile": {b.Certs.CA}, "certfile": {b.Certs.ClientCert}, "keyfile": {b.Certs.ClientKey}}
		roundTrip(t, dial(t, external+"&"+files.Encode()))
	})
}

func TestTLSFailuresNameTheCause(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		secure := withPassword(p.tlsScheme(), p.tlsAddress(b))
		otherName := trusting(t, b.Certs.CA)
		otherName.ServerName = "other.invalid"
		query := func(ca, serverName string) string {
			return secure + "?" + url.Values{"cacertfile": {ca}, "server_name_indication": {serverName}}.Encode()
		}
		for name, c := range map[string]struct {
			url    string
			config *tls.Config
			kind   error
			cause  string
		}{
			"system roots":           {secure, nil, streams.ErrTLS, "certificate"},
			"wrong CA in config":     {secure, trusting(t, b.Certs.OtherCA), streams.ErrTLS, "unknown authority"},
			"wrong CA in query":      {query(b.Certs.OtherCA, ""), nil, streams.ErrTLS, "unknown authority"},
			"wrong name in config":   {secure, otherName, streams.ErrTLS, "not other.invalid"},
			"wrong name in query":    {query(b.Certs.CA, "other.invalid"), nil, streams.ErrTLS, "not other.invalid"},
			"missing CA file":        {query(b.Certs.CA+".gone", ""), nil, streams.ErrInvalidURL, "cacertfile"},
			"CA file that is a key":  {query(b.Certs.ClientKey, ""), nil, streams.ErrInvalidURL, "no PEM certificate"},
			"wrong password":         {query(b.Certs.CA, ""), nil, streams.ErrAuthentication, "wrong password"},
			"plain text to TLS port": {withPassword(p.scheme(), p.tlsAddress(b)), nil, streams.ErrUnreachable, "a TLS port?"},
		} {
			err := refusedDial(t, c.url, secret, streams.WithTLS(c.config))
			assert.ErrorIs(t, err, c.kind, name)
			assert.ErrorContains(t, err, c.cause, name)
		}
	})
}

func TestExpiredToken(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		token := b.Token(-time.Hour)
		err := refusedDial(t, p.scheme()+":"+token+"@"+p.address(b), token)
		assert.ErrorIs(t, err, streams.ErrAuthentication)
		assert.ErrorContains(t, err, "expired token")

		err = refusedDial(t, p.url(b), token, streams.WithCredentials(func(context.Context) (streams.Credentials, error) {
			return streams.Credentials{Password: token, Expires: time.Now().Add(-time.Hour)}, nil
		}))
		assert.ErrorIs(t, err, streams.ErrAuthentication)
		assert.ErrorContains(t, err, "the token expired at")
	})
}

func TestALoginTooLargeForTheBrokerIsNamed(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		token := strings.Repeat(secret, 2000)
		err := refusedDial(t, p.scheme()+":"+token+"@"+p.address(private.get(t)), secret)
		if p == native && !brokerIsFrom(t, 4, 3, 5) {
			assert.ErrorIs(t, err, streams.ErrAuthentication, "this broker takes a login of any size")
		} else {
			assert.ErrorContains(t, err, fmt.Sprintf("initial_frame_max, and this one has %d bytes", len(token)))
		}
		assert.NotContains(t, refusedDial(t, p.scheme()+":"+token+"@"+closedAddress(t), secret).Error(), "initial_frame_max")
	})
}

func TestCredentialsAreAskedForAtEachConnect(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		var (
			log     logBuffer
			asked   atomic.Int64
			failing atomic.Bool
		)
		stream, proxy := declareOn(t, b, uniqueName(), weekly()), faultproxy.New(t, p.address(b))
		client := dial(t, withPassword(p.scheme(), proxy.Addr()), log.option(),
			streams.WithCredentials(func(context.Context) (streams.Credentials, error) {
				if failing.Swap(false) {
					return streams.Credentials{}, errors.New("the vault is sealed")
				}
				asked.Add(1)
				return streams.Credentials{Password: b.Token(time.Hour)}, nil
			}))
		producer := newProducer(t, client, stream, streams.ProducerConfig{})
		before := asked.Load()

		failing.Store(true) // one failure passes like any other
		proxy.Cut()
		require.NoError(t, producer.Publish(bounded(t), numbered(1, 1)...))
		assert.False(t, failing.Load())
		assert.Greater(t, asked.Load(), before)
		assert.EqualValues(t, proxy.Accepted(), asked.Load())
		assert.NotContains(t, log.String(), tokenPrefix)
		assert.NotContains(t, log.String(), secret)
	})
}

// tokenPrefix begins every JWT.
const tokenPrefix = "eyJ"

func TestTokenIsRenewedOnTheLiveConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		const lifetime = 16 * time.Second // leaves a busy machine seconds to renew in
		b := private.get(t)
		var (
			log        logBuffer
			mu         sync.Mutex
			lastExpiry time.Time
		)
		stream, proxy := declareOn(t, b, uniqueName(), weekly()), faultproxy.New(t, p.address(b))
		client := dial(t, p.scheme()+proxy.Addr(), log.option(), streams.WithCredentials(func(context.Context) (streams.Credentials, error) {
			mu.Lock()
			defer mu.Unlock()
			lastExpiry = time.Now().Add(lifetime).Truncate(time.Second)
			return streams.Credentials{Password: b.Token(lifetime), Expires: lastExpiry}, nil
		}))
		producer := newProducer(t, client, stream, streams.ProducerConfig{})
		delivered, _ := follow(t, newReader(t, client, stream, streams.ReaderConfig{From: streams.Offset(0)}))
		connections := proxy.Accepted()

		// Every token that opened a connection has expired well before the last message.
		mu.Lock()
		until := lastExpiry.Add(2 * time.Second)
		mu.Unlock()
		for n, last := 0, false; !last; n++ {
			time.Sleep(200 * time.Millisecond)
			last = time.Now().After(until)
			require.NoError(t, producer.Publish(bounded(t), numbered(n, n)...))
			require.Equal(t, numbers(n, n), take(t, delivered, 1))
		}
		require.NoError(t, client.Declare(bounded(t), stream, weekly()))
		assert.Equal(t, connections, proxy.Accepted(), "a connection was replaced:\n%s", &log)
		assert.NotContains(t, log.String(), "level=WARN")
		assert.NotContains(t, log.String(), tokenPrefix)
	})
}
