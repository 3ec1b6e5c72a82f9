package testbroker

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/runnel/runnel/integration/sandbox"
)

func (b *Broker) startContainer(ctx context.Context, p *plan) error {
	np := p.nodes[0]
	ports := map[int]int{}
	for _, port := range []int{np.native, np.amqp, np.nativeTLS, np.amqpTLS, np.management, np.mqtt} {
		if port != 0 {
			ports[port] = port
		}
	}
	container, err := b.box.Run(ctx, sandbox.ContainerSpec{
		Image: cmp.Or(os.Getenv(EnvImage), "rabbitmq:"+wantedVersion()+"-management"),
		Env: map[string]string{
			"RABBITMQ_NODENAME":                   np.name,
			"RABBITMQ_ADVANCED_CONFIG_FILE":       "/etc/rabbitmq/" + advancedFile,
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": vmFlags,
		},
		Ports: ports,
		Files: p.files(np, "/etc/rabbitmq", "0.0.0.0"),
	})
	if err != nil {
		return err
	}
	b.Nodes[0].runner = containerNode{container}
	return nil
}

// A containerNode runs a node in Docker.
type containerNode struct {
	container *sandbox.Container
}

func (n containerNode) server() sandbox.Server { return n.container }

func (n containerNode) start(ctx context.Context) error { return n.container.Start(ctx) }

func (n containerNode) kill() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return n.container.Kill(ctx)
}

func (n containerNode) setPaused(paused bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return n.container.SetPaused(ctx, paused)
}

func (n containerNode) shutdown(ctx context.Context) error {
	return n.container.Stop(ctx, time.Minute)
}

func (n containerNode) ctl(ctx context.Context, program string, args []string) (string, error) {
	return n.container.Exec(ctx, append([]string{program}, args...)...)
}
