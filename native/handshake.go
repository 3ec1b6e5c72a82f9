package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// connect dials and logs in, within the endpoint's time limit.
func connect(ctx context.Context, e endpoint.Endpoint) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, e.Options.DialTimeout)
	defer cancel()
	login, err := e.Credentials(ctx)
	if err != nil {
		return nil, err
	}
	socket, err := e.Dial(ctx)
	if err != nil {
		return nil, err
	}
	watched := &endpoint.Watched{Conn: socket}
	c := &conn{
		endpoint: e,
		socket:   socket,
		frames:   wire.NewReader(watched),
		writing:  wake.NewLock(),
		calls:    map[uint32]chan []byte{},
	}
	inTime := context.AfterFunc(ctx, func() { endpoint.Abort(socket) })
	err = c.greet()
	greeted := err == nil
	if greeted {
		err = c.handshake(login)
	}
	if !inTime() {
		err = e.HandshakeError(ctx.Err())
	}
	if !greeted && errors.Is(err, transport.ErrUnreachable) {
		err = fmt.Errorf("%w; is it the AMQP or a TLS port?", err)
	}
	if err != nil {
		endpoint.Abort(socket)
		return nil, err
	}

	e.Opened()
	watched.Heartbeat = e.Options.Heartbeat
	c.life, c.end = context.WithCancelCause(context.Background())
	c.workers.Go(c.receive)
	c.workers.Go(c.sendHeartbeats)
	c.workers.Go(func() { e.Renew(c.life, login, c.renew) })
	return c, nil
}

// greet and handshake run before the reading goroutine starts.
func (c *conn) greet() error {
	reply, err := c.step(wire.NewRequest(wire.PeerProperties).Properties(map[string]string{
		"product": "Runnel", "platform": "Go", "connection_name": c.endpoint.Options.ConnectionName,
	}), wire.PeerProperties|wire.Response)
	if errors.Is(err, wire.ErrMalformed) {
		return c.endpoint.HandshakeError(errors.New("the port does not speak the stream protocol"))
	}
	if err != nil {
		return err
	}
	c.version = reply.Properties()["version"]
	return nil
}

func (c *conn) handshake(login transport.Credentials) error {
	if err := c.logIn(login); err != nil {
		return err
	}
	if err := c.tune(); err != nil {
		return err
	}
	reply, err := c.step(wire.NewRequest(wire.Open).Text(c.endpoint.VirtualHost), wire.Open|wire.Response)
	if refused(err, wire.VirtualHostRefused) {
		return c.endpoint.VirtualHostError()
	}
	if err != nil {
		return err
	}
	properties := reply.Properties()
	c.node = net.JoinHostPort(properties["advertised_host"], properties["advertised_port"])
	return c.learnCommands()
}

func (c *conn) logIn(login transport.Credentials) error {
	reply, err := c.step(wire.NewRequest(wire.SASLHandshake), wire.SASLHandshake|wire.Response)
	if err != nil {
		return err
	}
	if offered := reply.Texts(); reply.Err() == nil && !slices.Contains(offered, c.endpoint.Mechanism) {
		return c.endpoint.MechanismError()
	}
	_, err = c.step(c.authentication(login), wire.SASLAuthenticate|wire.Response)
	if refused(err, wire.LoopbackOnly) {
		return fmt.Errorf("%w at %s: user %q may connect only from the broker's own host",
			transport.ErrAuthentication, c.endpoint.Address(), login.Username)
	}
	if errors.As(err, new(refusal)) {
		return c.endpoint.LoginError(login)
	}
	return endpoint.BlameLength(err, login)
}

func (c *conn) authentication(login transport.Credentials) wire.Frame {
	response := ""
	if c.endpoint.Mechanism == "PLAIN" {
		response = "\x00" + login.Username + "\x00" + login.Password
	}
	return wire.NewRequest(wire.SASLAuthenticate).Text(c.endpoint.Mechanism).Blob(response)
}

// tune accepts the broker's frame size, and sets our own heartbeat.
func (c *conn) tune() error {
	offer, err := c.expect(wire.Tune)
	if err != nil {
		return err
	}
	frameMax := offer.Uint32()
	c.frameMax = cmp.Or(int(min(frameMax, math.MaxInt32)), math.MaxInt32) // 0 is no limit
	return c.put(wire.NewCommand(wire.Tune).Uint32(frameMax).Uint32(uint32(c.endpoint.Options.Heartbeat / time.Second)))
}

func (c *conn) learnCommands() error {
	if endpoint.Before(c.version, 3, 11) {
		return fmt.Errorf("%w: RabbitMQ %s has no stream statistics, which came with 3.11", errors.ErrUnsupported, c.version)
	}
	c.limitsEntries = !endpoint.Before(c.version, 4, 3, 5)
	// Listing no versions of our own keeps the broker on version 1 of Deliver.
	reply, err := c.step(wire.NewRequest(wire.CommandVersions).Uint32(0), wire.CommandVersions|wire.Response)
	if err != nil {
		return err
	}
	c.commands = map[wire.Key]uint16{}
	for range reply.Each() {
		key, _, highest := reply.Uint16(), reply.Uint16(), reply.Uint16()
		c.commands[wire.Key(key)] = highest
	}
	return nil
}

// step sends a request, and returns its reply from after the code.
func (c *conn) step(request wire.Frame, answer wire.Key) (*wire.Fields, error) {
	if err := c.put(request); err != nil {
		return nil, err
	}
	reply, err := c.expect(answer)
	if err != nil {
		return nil, err
	}
	_, code := reply.Uint32(), reply.Code()
	if err := reply.Err(); err != nil {
		return nil, c.endpoint.HandshakeError(err)
	}
	if code != wire.OK {
		return nil, refusal(code)
	}
	return reply, nil
}

func (c *conn) put(frame wire.Frame) error {
	if _, err := c.socket.Write(frame.Bytes()); err != nil {
		// A TLS alert that explains the failure may be waiting to be read.
		_, err = c.expect(0)
		return err
	}
	return nil
}

func (c *conn) expect(want wire.Key) (*wire.Fields, error) {
	key, err := c.frames.Next()
	for err == nil && key == wire.Heartbeat {
		key, err = c.frames.Next()
	}
	if err == nil && key != want {
		err = fmt.Errorf("%w: command %#x came in the handshake", wire.ErrMalformed, uint16(key))
	}
	var content []byte
	if err == nil {
		content, err = c.frames.Borrow()
	}
	if err != nil {
		return nil, c.endpoint.HandshakeError(err)
	}
	return wire.NewFields(content), nil
}
