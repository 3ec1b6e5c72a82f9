package doctor

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/runnel/runnel/native"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

func (e *diagnosis) checkName(ctx context.Context) error {
	host := e.endpoint.Host
	if net.ParseIP(host) != nil {
		e.pass("name", host+" is an address")
		return nil
	}
	ctx, cancel := e.limited(ctx)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return e.fail("name", fmt.Errorf("%w: %w", streams.ErrUnreachable, err),
			"check the host's spelling and this machine's DNS; a container's or a Kubernetes service's name resolves only inside its network")
	}
	e.pass("name", host+" is "+strings.Join(addresses, ", "))
	return nil
}

func (e *diagnosis) dialTCP(ctx context.Context, address string) error {
	ctx, cancel := e.limited(ctx)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return socket.Close()
}

func (e *diagnosis) checkPort(ctx context.Context) error {
	start := time.Now()
	if err := e.dialTCP(ctx, e.endpoint.Address()); err != nil {
		return e.fail("port", e.endpoint.HandshakeError(err), e.portRemedy(err))
	}
	e.pass("port", fmt.Sprintf("%d answered in %v", e.endpoint.Port, round(time.Since(start))))
	return nil
}

// handshake describes the TLS session, if the scheme has one.
func (e *diagnosis) handshake(ctx context.Context) (string, error) {
	if !e.endpoint.Secure {
		return "", nil
	}
	ctx, cancel := e.limited(ctx)
	defer cancel()
	socket, err := e.endpoint.Dial(ctx)
	if err != nil {
		return "", err
	}
	defer socket.Close()
	state := socket.(*tls.Conn).ConnectionState()
	return fmt.Sprintf("%s; the certificate is valid until %s",
		tls.VersionName(state.Version), state.PeerCertificates[0].NotAfter.Format(time.DateOnly)), nil
}

// checkAdvertised only warns, because Runnel can do without that address.
func (e *diagnosis) checkAdvertised(ctx context.Context, client *streams.Client) {
	const step = "advertised address"
	backend, ok := transport.Find[*native.Transport](client.Transport())
	if !ok {
		e.note(step, Skipped, "the "+client.Transport().Name()+" transport does not report one", "")
		return
	}
	asking, cancel := e.limited(ctx)
	defer cancel()
	address, err := backend.Advertised(asking)
	if err == nil {
		err = e.dialTCP(ctx, address)
	}
	if err != nil {
		e.note(step, Warning, fmt.Sprintf("%s cannot be reached: %v", address, err), advertisedRemedy)
		return
	}
	e.pass(step, address+" can be reached")
}
