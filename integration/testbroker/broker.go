// Package testbroker provides throwaway RabbitMQ brokers for tests, benchmarks
// and the demo.
//
// Start uses the first source that is available and can meet the options:
//
//  1. the broker at RUNNEL_TEST_NATIVE_URL and RUNNEL_TEST_AMQP_URL;
//  2. Docker, with the image in RUNNEL_TEST_IMAGE or else the official one;
//  3. rabbitmq-server on PATH, unless RUNNEL_TEST_VERSION asks for a version;
//  4. conda-forge's rabbitmq-server, installed into the user's cache.
//
// Clusters come from the last two only.
package testbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/runnel/runnel/integration/sandbox"
)

// The environment variables that choose the broker.
const (
	EnvNativeURL     = "RUNNEL_TEST_NATIVE_URL"
	EnvAMQPURL       = "RUNNEL_TEST_AMQP_URL"
	EnvManagementURL = "RUNNEL_TEST_MANAGEMENT_URL"
	EnvImage         = "RUNNEL_TEST_IMAGE"
	EnvVersion       = "RUNNEL_TEST_VERSION"
)

const (
	defaultVersion = "4.2.5"
	bootTimeout    = 3 * time.Minute
)

// QuietPeriod replaces the client's default in tests. A busy machine can keep a
// broker quiet for longer than that, and over AMQP a stream would then seem empty.
const QuietPeriod = time.Second

// Options says what a broker must offer. The zero value accepts the shared
// broker in the environment; every option but Management implies Private.
type Options struct {
	// Nodes is the size of the cluster; 0 means 1.
	Nodes int
	// Private asks for a broker of the caller's own, as Ctl, Kill, Shutdown
	// and Restart require.
	Private bool
	// TLS adds TLS listeners and the EXTERNAL mechanism; see Broker.Certs.
	TLS bool
	// OAuth makes the broker accept Broker.Token as a password.
	OAuth bool
	// Management enables the HTTP API; see Broker.ManagementURL.
	Management bool
	// MQTT adds a listener for it; see Node.MQTTAddr.
	MQTT bool
	// AdvertisedHost replaces 127.0.0.1 in stream metadata.
	AdvertisedHost string
	// GroupTimeout shortens the minute for which a cluster keeps a dead node's
	// single active consumers in their groups.
	GroupTimeout time.Duration
	// Config holds more lines of rabbitmq.conf. They override the defaults.
	Config string
}

func (o Options) shareable() bool {
	return o == Options{Nodes: min(o.Nodes, 1), Management: o.Management}
}

// A Broker is a running RabbitMQ node or cluster.
type Broker struct {
	Nodes []*Node
	// Certs is set by Options.TLS.
	Certs Certs

	version  string
	tokenKey string
	box      *sandbox.Sandbox // nil for the environment's broker
}

// New starts a broker that stops when the test ends, or fails the test.
func New(tb testing.TB, opts Options) *Broker {
	tb.Helper()
	b, err := Start(tb.Context(), opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := b.Stop(); err != nil {
			tb.Error(err)
		}
	})
	return b
}

// Start returns a broker that serves both protocols on every node. The context
// limits only the start; the broker runs until Stop or the end of the program.
func Start(ctx context.Context, opts Options) (*Broker, error) {
	b := &Broker{}
	if err := b.start(ctx, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("testbroker: %w", err), b.Stop())
	}
	return b, nil
}

func (b *Broker) start(ctx context.Context, opts Options) error {
	if opts.Nodes < 0 {
		return fmt.Errorf("cannot start %d nodes", opts.Nodes)
	}
	named := os.Getenv(EnvNativeURL) != "" || os.Getenv(EnvAMQPURL) != ""
	if named && opts.shareable() && (!opts.Management || os.Getenv(EnvManagementURL) != "") {
		return b.adoptEnvironment(ctx)
	}
	if opts.Nodes <= 1 && sandbox.FindDocker(ctx) == nil {
		return b.launch(ctx, opts, b.startContainer)
	}
	install, err := findInstallation(ctx)
	if errors.Is(err, sandbox.ErrNoConda) {
		return fmt.Errorf("no RabbitMQ is available. Do one of these:\n"+
			"  - set %s and %s (not for tests that need a broker of their own)\n"+
			"  - start Docker (not for clusters)\n"+
			"  - put rabbitmq-server and epmd on PATH, and leave %s unset\n"+
			"  - put micromamba, mamba or conda on PATH", EnvNativeURL, EnvAMQPURL, EnvVersion)
	}
	if err != nil {
		return err
	}
	return b.launch(ctx, opts, func(ctx context.Context, p *plan) error { return b.startLocal(ctx, p, install) })
}

// launch plans the nodes, has boot start them, and waits until all serve.
func (b *Broker) launch(ctx context.Context, opts Options, boot func(context.Context, *plan) error) (err error) {
	if b.box, err = sandbox.New("rabbitmq"); err != nil {
		return err
	}
	p, err := b.newPlan(opts)
	if err != nil {
		return err
	}
	if err := boot(ctx, p); err != nil {
		return err
	}
	for _, n := range b.Nodes {
		if b.version, err = n.await(ctx); err != nil {
			return err
		}
	}
	if len(b.Nodes) > 1 {
		_, err = b.Ctl(ctx, "await_online_nodes", strconv.Itoa(len(b.Nodes)), "--timeout", "60")
	}
	return err
}

func (b *Broker) adoptEnvironment(ctx context.Context) (err error) {
	n := &Node{
		nativeURL:     os.Getenv(EnvNativeURL),
		amqpURL:       os.Getenv(EnvAMQPURL),
		managementURL: os.Getenv(EnvManagementURL),
	}
	if n.NativeAddr, err = hostPort(EnvNativeURL); err != nil {
		return err
	}
	if n.AMQPAddr, err = hostPort(EnvAMQPURL); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if b.version, err = probeAMQP(ctx, n.amqpURL); err != nil {
		return fmt.Errorf("the broker in %s: %w", EnvAMQPURL, err)
	}
	b.Nodes = []*Node{n}
	return nil
}

func hostPort(variable string) (string, error) {
	u, err := url.Parse(os.Getenv(variable))
	if err != nil || u.Port() == "" {
		// The parser's error would repeat the password.
		return "", fmt.Errorf("%s must be a URL with a host and a port", variable)
	}
	return u.Host, nil
}

func wantedVersion() string {
	return cmp.Or(os.Getenv(EnvVersion), defaultVersion)
}

// NativeURL returns the stream protocol URL of the first node.
func (b *Broker) NativeURL() string { return b.Nodes[0].NativeURL() }

// AMQPURL returns the AMQP 0-9-1 URL of the first node.
func (b *Broker) AMQPURL() string { return b.Nodes[0].AMQPURL() }

// ManagementURL returns the root of the first node's HTTP server, with
// credentials and no trailing slash. Without Options.Management it may be empty.
func (b *Broker) ManagementURL() string { return b.Nodes[0].managementURL }

// Version returns the version that the broker reports, such as "4.2.5".
func (b *Broker) Version() string { return b.version }

// Ctl runs rabbitmqctl against the first node.
func (b *Broker) Ctl(ctx context.Context, args ...string) (string, error) {
	return b.Nodes[0].Ctl(ctx, args...)
}

// Stop kills the broker and deletes its data. It leaves the environment's
// broker alone, and may be called more than once.
func (b *Broker) Stop() error {
	if b.box == nil {
		return nil
	}
	return b.box.Close()
}
