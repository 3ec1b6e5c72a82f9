package integration_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	amqpbackend "github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/integration/faultproxy"
	nativebackend "github.com/runnel/runnel/native"
	officialbackend "github.com/runnel/runnel/native/official"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// secret is the password that must never be shown.
const secret = "s3cr3t"

// refusedDial returns why Dial failed, having checked that nothing shows the secret.
func refusedDial(t *testing.T, urls, secret string, options ...streams.Option) error {
	t.Helper()
	var log logBuffer
	_, err := tryDial(t, urls, append(options, log.option())...)
	require.Error(t, err)
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", err, err, err, &log), secret)
	return err
}

func withPassword(scheme, address string) string { return scheme + "guest:" + secret + "@" + address }

func parseURL(t *testing.T, raw string) *url.URL {
	parsed, err := url.Parse(raw)
	require.NoError(t, err)
	return parsed
}

func TestInvalidURLs(t *testing.T) {
	t.Parallel()
	closed := closedAddress(t)
	valid := withPassword("amqp://", closed)
	for urls, cause := range map[string]string{
		withPassword("kafka://", closed):               `unknown scheme "kafka"`,
		valid + "," + withPassword("kafka://", closed): `unknown scheme "kafka"`,
		withPassword("", closed):                       "no scheme",
		"amqp://guest:" + secret + "%zz@" + closed:     "percent-encoded",
		"amqp://guest:" + secret + "/@" + closed:       "percent-encoded",
		"amqp://guest:1#" + secret + "@" + closed:      "percent-encoded",
		valid + "," + closed:                           "a scheme on each URL",
		withPassword("amqp://", "127.0.0.1:70000"):     "port",
		valid + "?password=" + secret:                  `unknown query parameter "password"`,
		valid + "?heartbeat=soon":                      "heartbeat",
		valid + "?cacertfile=ca.pem":                   "needs a TLS scheme",
	} {
		err := refusedDial(t, urls, secret)
		assert.ErrorIs(t, err, streams.ErrInvalidURL, urls)
		assert.ErrorContains(t, err, cause, urls)
	}
}

func TestDialNamesTheCause(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b, closed := shared.get(t), closedAddress(t)
		err := refusedDial(t, withPassword(p.scheme(), p.address(b)), secret)
		assert.ErrorIs(t, err, streams.ErrAuthentication)
		assert.ErrorContains(t, err, `user "guest"`)

		elsewhere := parseURL(t, p.url(b))
		elsewhere.Path = "/nowhere"
		err = refusedDial(t, elsewhere.String(), elsewhere.User.String())
		assert.ErrorIs(t, err, streams.ErrVirtualHost)
		assert.ErrorContains(t, err, `"nowhere"`)

		err = refusedDial(t, withPassword(p.scheme(), closed), secret)
		assert.ErrorIs(t, err, streams.ErrUnreachable)
		assert.ErrorContains(t, err, closed)

		err = refusedDial(t, withPassword(p.scheme(), p.other().address(b)), secret)
		assert.ErrorIs(t, err, streams.ErrUnreachable)
		assert.ErrorContains(t, err, "a TLS port?")
	})
}

func TestSpellingsOfTheDefaultVirtualHost(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		stream := declareOn(t, b, uniqueName(), weekly())
		for _, path := range []string{"", "/", "/%2f"} {
			exists, err := dial(t, p.scheme()+p.address(b)+path).Exists(bounded(t), stream)
			require.NoError(t, err)
			assert.True(t, exists, path)
		}
	})
}

func TestFallbackFromAnUnreachableAddress(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		var log logBuffer
		stream, closed := newStream(t, streams.StreamConfig{}), closedAddress(t)
		client := dial(t, withPassword(p.scheme(), closed)+","+p.other().url(shared.get(t)), log.option())
		assert.EqualValues(t, p.other(), client.Transport().Name())
		publish(t, client, stream, numbered(1, 3)...)
		assert.Equal(t, numbers(1, 3), bodies(read(t, client, stream, everything())))
		assert.Regexp(t, "level=WARN .*falling back.*"+closed, log.String())
		assert.NotContains(t, log.String(), secret)
		assert.NotContains(t, log.String(), "guest:")
	})
}

func TestFallbackFromASilentAddress(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := shared.get(t)
		silent := faultproxy.New(t, p.address(b))
		silent.BlackHole()
		client := dial(t, silent.URL(p.url(b))+"?connection_timeout=200,"+p.other().url(b))
		assert.EqualValues(t, p.other(), client.Transport().Name())
	})
}

func TestFallbackReportsEveryAddress(t *testing.T) {
	t.Parallel()
	first, second := closedAddress(t), closedAddress(t)
	err := refusedDial(t, withPassword(native.scheme(), first)+","+withPassword(amqp.scheme(), second), secret)
	assert.ErrorIs(t, err, streams.ErrUnreachable)
	assert.ErrorContains(t, err, first)
	assert.ErrorContains(t, err, second)
}

func TestNoFallback(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		plain, secure := faultproxy.New(t, p.other().address(b)), faultproxy.New(t, p.other().tlsAddress(b))
		toPlain := "," + plain.URL(p.other().url(b))
		toSecure := "," + p.other().tlsScheme() + secure.Addr() + "?cacertfile=" + url.QueryEscape(b.Certs.CA)

		assert.EqualValues(t, p, dial(t, p.url(b)+toPlain).Transport().Name())
		assert.ErrorIs(t, refusedDial(t, withPassword(p.scheme(), p.address(b))+toPlain, secret), streams.ErrAuthentication)
		assert.ErrorIs(t, refusedDial(t, p.url(b)+"nowhere"+toPlain, "guest:"), streams.ErrVirtualHost)
		assert.ErrorIs(t, refusedDial(t, withPassword(p.tlsScheme(), p.tlsAddress(b))+toSecure, secret), streams.ErrTLS)
		unreachable := withPassword(p.tlsScheme(), closedAddress(t))
		assert.ErrorContains(t, refusedDial(t, unreachable+toPlain, secret), "from TLS to plain text")
		assert.Zero(t, plain.Accepted()+secure.Accepted())

		assert.EqualValues(t, p.other(), dial(t, unreachable+toPlain+toSecure).Transport().Name(), "TLS may follow TLS")
		assert.Zero(t, plain.Accepted())
	})
}

// reconnectWithout takes down the address that a backend uses, and returns how a
// new link fares once the backend has noticed.
func reconnectWithout(t *testing.T, used *faultproxy.Proxy, backend transport.Transport, stream string) (err error) {
	t.Helper()
	used.Refuse()
	used.Cut()
	eventually(t, "the backend dials again", func() bool {
		_, err = backend.Subscribe(bounded(t), transport.SubscriptionConfig{Stream: stream})
		return err == nil || errors.Is(err, transport.ErrUnreachable)
	})
	return err
}

func TestReconnectingPassesANodeThatRefusesTheVirtualHost(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b := private.get(t)
		stream, first := declareOn(t, b, uniqueName(), weekly()), faultproxy.New(t, p.address(b))
		client := dial(t, first.URL(p.url(b))+","+p.url(b)+"nowhere,"+p.url(b))
		assert.NoError(t, reconnectWithout(t, first, client.Transport(), stream))
	})
}

func TestANamedReaderOutlastsARefusedVirtualHost(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b, user := private.get(t), uniqueName()
		admit := func() {
			manage(t, "permissions/%2f/"+user, map[string]string{"configure": ".*", "read": ".*", "write": ".*"})
		}
		manage(t, "users/"+user, map[string]string{"password": secret, "tags": ""})
		admit()
		var log logBuffer
		stream, proxy, admin := declareOn(t, b, uniqueName(), weekly()), faultproxy.New(t, p.address(b)), dial(t, p.url(b))
		client := dial(t, p.scheme()+user+":"+secret+"@"+proxy.Addr(), log.option())
		reader := newReader(t, client, stream, streams.ReaderConfig{Name: worker, From: streams.First()})
		handling, proceed, stopped := make(chan string, 2), make(chan struct{}), make(chan error, 1)
		go func() {
			stopped <- reader.Run(bounded(t), func(ctx context.Context, m *streams.Message) error {
				handling <- string(m.Body)
				select {
				case <-proceed:
				case <-ctx.Done():
				}
				return nil
			})
		}()
		publish(t, admin, stream, numbered(1, 1)...)
		require.Equal(t, "1", receive(t, handling))

		_, err := b.Nodes[0].Ctl(bounded(t), "clear_permissions", user)
		require.NoError(t, err)
		proxy.Cut()
		close(proceed) // a save falls due, and a reconnect
		before := proxy.Accepted()
		eventually(t, "many refusals", func() bool {
			return len(stopped) > 0 || proxy.Accepted() > before+12 && strings.Contains(log.String(), "cannot save")
		})
		require.Empty(t, stopped, "%s", &log)

		admit()
		publish(t, admin, stream, numbered(2, 2)...)
		assert.Equal(t, "2", receive(t, handling))
		require.NoError(t, reader.Close())
		assert.NoError(t, receive(t, stopped))
	})
}

func TestBackendsIgnorePlainSeedsAfterTLS(t *testing.T) {
	t.Parallel()
	t.Run("native", func(t *testing.T) { ignoresPlainSeed(t, native, nativebackend.Dial) })
	t.Run("amqp", func(t *testing.T) { ignoresPlainSeed(t, amqp, amqpbackend.Dial) })
	t.Run("official", func(t *testing.T) { ignoresPlainSeed(t, native, officialbackend.Dial) })
}

func ignoresPlainSeed[T transport.Transport](t *testing.T, p protocol, open func(context.Context, string, transport.Options) (T, error)) {
	b := private.get(t)
	stream := declareOn(t, b, uniqueName(), weekly())
	secure, plain := faultproxy.New(t, p.tlsAddress(b)), faultproxy.New(t, p.address(b))
	options := transport.Options{TLS: trusting(t, b.Certs.CA), Seeds: []string{plain.URL(p.url(b))}}
	backend, err := open(bounded(t), p.tlsScheme()+secure.Addr(), options)
	require.NoError(t, err)
	defer backend.Close()

	assert.ErrorIs(t, reconnectWithout(t, secure, backend, stream), transport.ErrUnreachable)
	_, err = open(bounded(t), p.tlsScheme()+secure.Addr(), options)
	assert.ErrorIs(t, err, transport.ErrUnreachable)
	assert.Zero(t, plain.Accepted())
}

func TestPlainURLAfterTLSIsNoSeed(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b, stream := shared.get(t), newStream(t, streams.StreamConfig{})
		for _, between := range protocols {
			first, last := faultproxy.New(t, p.address(b)), faultproxy.New(t, p.address(b))
			client := dial(t, first.URL(p.url(b))+","+between.tlsScheme()+closedAddress(t)+","+last.URL(p.url(b)))
			assert.ErrorIs(t, reconnectWithout(t, first, client.Transport(), stream), streams.ErrUnreachable, between)
			assert.Zero(t, last.Accepted(), between)
		}
	})
}
