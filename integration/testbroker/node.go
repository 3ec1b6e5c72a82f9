package testbroker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/runnel/runnel/integration/sandbox"
)

// ErrShared is returned on an attempt to control the environment's broker.
var ErrShared = errors.New("testbroker: the broker is shared; ask for Options.Private to control one")

// A Node is one member of a Broker.
type Node struct {
	// Name is the Erlang node name. It is empty for the environment's broker.
	Name string
	// The listeners, as host:port. Those for TLS need Options.TLS.
	NativeAddr, AMQPAddr, NativeTLSAddr, AMQPTLSAddr string
	// MQTTAddr needs Options.MQTT.
	MQTTAddr string

	nativeURL, amqpURL, managementURL string

	mu     sync.Mutex // serialises the methods that control the node
	runner runner     // nil for the environment's broker
}

// A runner controls a node as a local process or as a container.
type runner interface {
	server() sandbox.Server
	start(ctx context.Context) error
	kill() error
	setPaused(paused bool) error
	shutdown(ctx context.Context) error
	ctl(ctx context.Context, program string, args []string) (string, error)
}

// NativeURL returns the node's stream protocol URL, with credentials.
func (n *Node) NativeURL() string { return n.nativeURL }

// AMQPURL returns the node's AMQP 0-9-1 URL, with credentials.
func (n *Node) AMQPURL() string { return n.amqpURL }

// Kill sends the node SIGKILL and returns once it is gone. On RabbitMQ 3.13,
// a stream declared just before may not come back.
func (n *Node) Kill() error {
	return n.control(func() error { return n.runner.kill() })
}

// Pause stops the node's process until Resume. Its sockets stay open.
func (n *Node) Pause() error {
	return n.control(func() error { return n.runner.setPaused(true) })
}

// Resume ends a Pause.
func (n *Node) Resume() error {
	return n.control(func() error { return n.runner.setPaused(false) })
}

// Shutdown stops the node gracefully and returns once it is gone.
func (n *Node) Shutdown(ctx context.Context) error {
	return n.control(func() error { return n.runner.shutdown(ctx) })
}

// Restart starts the node with the same ports and data, after a Shutdown if it
// is running, and returns when it serves. A member of a cluster may wait for a
// majority, so restart the nodes of a stopped cluster concurrently.
func (n *Node) Restart(ctx context.Context) error {
	return n.control(func() error {
		if err := n.runner.shutdown(ctx); err != nil {
			return err
		}
		if err := n.runner.start(ctx); err != nil {
			return err
		}
		_, err := n.await(ctx)
		return err
	})
}

// Drain puts the node into maintenance mode, until Revive or a restart.
func (n *Node) Drain(ctx context.Context) error {
	_, err := n.tool(ctx, "rabbitmq-upgrade", []string{"drain"})
	return err
}

// Revive ends a Drain.
func (n *Node) Revive(ctx context.Context) error {
	_, err := n.tool(ctx, "rabbitmq-upgrade", []string{"revive"})
	return err
}

// Ctl runs rabbitmqctl against the node and returns its output.
func (n *Node) Ctl(ctx context.Context, args ...string) (string, error) {
	return n.tool(ctx, "rabbitmqctl", args)
}

// Streams runs rabbitmq-streams against the node and returns its output.
func (n *Node) Streams(ctx context.Context, args ...string) (string, error) {
	return n.tool(ctx, "rabbitmq-streams", args)
}

func (n *Node) tool(ctx context.Context, program string, args []string) (string, error) {
	if n.runner == nil {
		return "", ErrShared
	}
	output, err := n.runner.ctl(ctx, program, append([]string{"--node", n.Name, "--quiet"}, args...))
	if err != nil {
		return output, fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return output, nil
}

func (n *Node) control(action func() error) error {
	if n.runner == nil {
		return ErrShared
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return action()
}

// await waits until the node serves, and returns its version.
func (n *Node) await(ctx context.Context) (version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	err = sandbox.Await(ctx, n.runner.server(), func(ctx context.Context) (err error) {
		if version, err = probeAMQP(ctx, n.amqpURL); err != nil {
			return err
		}
		if err := probeNative(ctx, n.NativeAddr); err != nil || n.managementURL == "" {
			return err
		}
		return probeManagement(ctx, n.managementURL)
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w", n.Name, err)
	}
	return version, nil
}
