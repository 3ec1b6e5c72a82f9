package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/native"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// Dial connects to a broker. The URL's scheme picks the transport:
//
//	rabbitmq-stream://user:password@host:5552/vhost   the stream protocol
//	rabbitmq-stream+tls://host:5551                   the same with TLS
//	amqp://host:5672                                  AMQP 0-9-1
//	amqps://host:5671                                 the same with TLS
//	mem://                                            in memory, private to this client
//
// The login is guest:guest and the virtual host is "/" unless the URL says
// otherwise. Its query takes heartbeat, connection_timeout, auth_mechanism,
// cacertfile, certfile, keyfile and server_name_indication, as in amqp091-go.
//
// A comma-separated list of URLs is tried in order. Dial moves on only from an
// address that it cannot reach, and never from TLS to plain text. The client
// keeps the transport that it got, and uses the list's other URLs of that
// protocol as further nodes of the cluster.
func Dial(ctx context.Context, urls string, options ...Option) (*Client, error) {
	s := newSettings(options)
	if err := s.checkLayouts(); err != nil {
		return nil, err
	}
	list := endpoint.Split(urls)
	endpoints := make([]endpoint.Endpoint, len(list))
	for i, url := range list {
		var err error
		if endpoints[i], err = endpoint.Parse(url, s.Options); err != nil {
			return nil, err
		}
	}
	var failures []error
	for i, e := range endpoints {
		if err := endpoint.Downgrade(endpoints, i); err != nil {
			failures = append(failures, err)
			continue
		}
		if i > 0 {
			s.Logger.Warn("runnel: falling back to the next URL", "url", e.String(), "error", failures[i-1])
		}
		// The backend sees only its own protocol's URLs, so it could miss a TLS one.
		s.Seeds = nil
		for j, other := range endpoints {
			if j != i && other.Protocol == e.Protocol && other.VirtualHost == e.VirtualHost && endpoint.Downgrade(endpoints, j) == nil {
				s.Seeds = append(s.Seeds, list[j])
			}
		}
		t, err := dialTransport(waiting.WithLog(ctx, s.Logger.With("url", e.String())), e.Protocol, list[i], s.Options)
		if err == nil {
			return newClient(t, s), nil
		}
		if err = fmt.Errorf("dial %s: %w", e, err); !errors.Is(err, ErrUnreachable) {
			return nil, err
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

func dialTransport(ctx context.Context, protocol endpoint.Protocol, url string, options transport.Options) (transport.Transport, error) {
	switch protocol {
	case endpoint.Native:
		return native.Dial(ctx, url, options)
	case endpoint.AMQP:
		return amqp.Dial(ctx, url, options)
	default:
		return memory.New(), nil
	}
}
