package endpoint

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/runnel/runnel/transport"
)

// Dial opens the socket, with TLS if the scheme has it. The caller applies
// Options.DialTimeout, which also covers the login.
func (e Endpoint) Dial(ctx context.Context) (net.Conn, error) {
	config, err := e.TLSConfig()
	if err != nil {
		return nil, err
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", e.Address())
	if err != nil {
		return nil, e.HandshakeError(err)
	}
	if config == nil {
		return socket, nil
	}
	secured := tls.Client(socket, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		socket.Close()
		return nil, e.HandshakeError(err)
	}
	return secured, nil
}

// HandshakeError classifies a socket error from before the login ended. Under
// TLS 1.3 a refused client certificate shows only at the first read.
func (e Endpoint) HandshakeError(err error) error {
	var (
		verification *tls.CertificateVerificationError
		notTLS       tls.RecordHeaderError
		operation    *net.OpError
	)
	if errors.As(err, &verification) || errors.As(err, &notTLS) ||
		errors.As(err, &operation) && operation.Op == "remote error" {
		return fmt.Errorf("%w at %s: %w", transport.ErrTLS, e.Address(), err)
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		// The dial's own time limit must not pass for the caller's.
		return fmt.Errorf("%w at %s: no answer in time", transport.ErrUnreachable, e.Address())
	}
	return fmt.Errorf("%w at %s: %w", transport.ErrUnreachable, e.Address(), err)
}

// TLSConfig returns nil for a plain scheme. It reads the certificate files on
// each call, so that a reconnect picks up renewed ones.
func (e Endpoint) TLSConfig() (*tls.Config, error) {
	if !e.Secure {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if e.Options.TLS != nil {
		config = e.Options.TLS.Clone()
	}
	if name := e.query.Get("server_name_indication"); name != "" {
		config.ServerName = name
	} else if config.ServerName == "" {
		config.ServerName = e.Host
	}
	if path := e.query.Get("cacertfile"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("%w: cacertfile: %w", transport.ErrInvalidURL, err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, invalid("cacertfile " + path + " holds no PEM certificate")
		}
	}
	if path := e.query.Get("certfile"); path != "" {
		certificate, err := tls.LoadX509KeyPair(path, e.query.Get("keyfile"))
		if err != nil {
			return nil, fmt.Errorf("%w: certfile and keyfile: %w", transport.ErrInvalidURL, err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// LostError classifies an error on a connection that was open.
func (e Endpoint) LostError(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errors.New("the broker missed its heartbeats")
	}
	return fmt.Errorf("%w: lost the connection to %s: %w", transport.ErrUnavailable, e.Address(), err)
}

// Abort closes a socket at once. Closing a TLS connection first writes to it,
// which can block.
func Abort(socket net.Conn) {
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	socket.Close()
}

// WriteGrace is how long a cancelled write, or the closing handshake, may still take.
const WriteGrace = 100 * time.Millisecond

// GuardWrite calls fail unless done is called within WriteGrace of the end of ctx.
// Part of a frame cannot be taken back, so a stuck write must end its connection.
func (e *Endpoint) GuardWrite(ctx context.Context, fail func(error)) (done func()) {
	written := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-written:
		case <-time.After(WriteGrace):
			fail(e.LostError(errors.New("a blocked write was given up")))
		}
	})
	return func() { stop(); close(written) }
}

// MissedHeartbeats is how many intervals of silence mean that the peer is gone.
const MissedHeartbeats = 2

// Watched fails a Read that hears nothing for MissedHeartbeats.
type Watched struct {
	net.Conn
	Heartbeat time.Duration
}

func (w *Watched) Read(p []byte) (int, error) {
	if w.Heartbeat > 0 {
		if err := w.SetReadDeadline(time.Now().Add(MissedHeartbeats * w.Heartbeat)); err != nil {
			return 0, err
		}
	}
	return w.Conn.Read(p)
}
