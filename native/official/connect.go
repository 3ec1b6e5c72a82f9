package official

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"go.opentelemetry.io/otel/metric"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// open starts a session at the first seed in reach. Nil meters leave the
// vendor's metrics as they are.
func (t *Transport) open(ctx context.Context, meters metric.MeterProvider) (s *session, err error) {
	dialing, cancel := wake.Either(ctx, t.life)
	defer cancel()
	for _, seed := range t.seeds {
		if dialing.Err() != nil {
			break
		}
		s, err = t.connect(dialing, seed, meters)
		if !errors.Is(err, transport.ErrUnreachable) {
			break
		}
	}
	switch {
	case s != nil:
		return s, nil
	case t.life.Err() != nil:
		return nil, transport.ErrClosed
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, err
}

func (t *Transport) connect(ctx context.Context, seed endpoint.Endpoint, meters metric.MeterProvider) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, seed.Options.DialTimeout)
	defer cancel()
	login, err := seed.Credentials(ctx)
	if err != nil {
		return nil, err
	}
	if login.Password == "" && seed.Mechanism == stream.SaslConfigurationPlain {
		return nil, seed.LoginError(login) // the vendor's client would try "guest"
	}
	options, err := environmentOptions(seed, login)
	if err != nil {
		return nil, err
	}
	if meters != nil {
		options.SetMeterProvider(meters)
	}
	if seed.Secure {
		if err := tryTLS(ctx, seed); err != nil {
			return nil, err
		}
	}

	// A new environment holds no connection yet, so a late one can be dropped.
	select {
	case made := <-start(func() (*stream.Environment, error) { return stream.NewEnvironment(options) }):
		if made.err != nil {
			return nil, loginFailure(seed, login, made.err)
		}
		seed.Opened()
		return t.newSession(made.value, seed, login), nil
	case <-ctx.Done():
		return nil, seed.HandshakeError(ctx.Err())
	}
}

// tryTLS finds a refused certificate, which the vendor's client reports as a
// timeout. Under TLS 1.3 the broker's verdict on ours comes after the handshake,
// so this also waits for the start of a reply.
func tryTLS(ctx context.Context, seed endpoint.Endpoint) error {
	socket, err := seed.Dial(ctx)
	if err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { endpoint.Abort(socket) })()
	_, _ = socket.Write(wire.NewRequest(wire.PeerProperties).Properties(nil).Bytes()) // the read says why it failed
	if _, err := socket.Read(make([]byte, 1)); err != nil {
		return seed.HandshakeError(cmp.Or(ctx.Err(), err))
	}
	return nil
}

func environmentOptions(seed endpoint.Endpoint, login transport.Credentials) (*stream.EnvironmentOptions, error) {
	tlsConfig, err := seed.TLSConfig()
	if err != nil {
		return nil, err
	}
	if seed.Mechanism == stream.SaslConfigurationExternal {
		login = transport.Credentials{} // the vendor's client would send it; now it sends "guest"
	}
	// The vendor's client pastes these into a URI as they are, parses that, and
	// unescapes the virtual host a second time.
	user, password, _ := strings.Cut(url.UserPassword(login.Username, login.Password).String(), ":")
	host := seed.Host
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return stream.NewEnvironmentOptions().
		SetHost(host).SetPort(seed.Port).SetUser(user).SetPassword(password).
		SetVHost(url.PathEscape(url.QueryEscape(seed.VirtualHost))).
		IsTLS(seed.Secure).SetTLSConfig(tlsConfig).SetSaslConfiguration(seed.Mechanism).
		SetRequestedHeartbeat(seed.Options.Heartbeat).SetRPCTimeout(seed.Options.DialTimeout).
		// Zero keeps the system's socket buffers. The default of 8 KiB stalls reads.
		SetReadBuffer(0).SetWriteBuffer(0), nil
}

func loginFailure(seed endpoint.Endpoint, login transport.Credentials, err error) error {
	switch {
	case errors.Is(err, stream.AuthenticationFailure), errors.Is(err, stream.AuthenticationFailureLoopbackError):
		return seed.LoginError(login)
	case strings.Contains(err.Error(), "no matching mechanism"):
		return seed.MechanismError()
	case errors.Is(err, stream.VirtualHostAccessFailure):
		return seed.VirtualHostError()
	}
	return seed.HandshakeError(withoutURI(err))
}
