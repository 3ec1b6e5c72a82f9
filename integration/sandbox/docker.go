package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	tcexec "github.com/testcontainers/testcontainers-go/exec"
	tclog "github.com/testcontainers/testcontainers-go/log"
)

// ErrNoDocker means that no Docker engine answers.
var ErrNoDocker = errors.New("no Docker engine answers")

// FindDocker returns ErrNoDocker unless an engine answers promptly.
func FindDocker(ctx context.Context) (err error) {
	// testcontainers-go reports a missing engine by panicking.
	defer func() {
		if recover() != nil {
			err = ErrNoDocker
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	engine, err := testcontainers.NewDockerClientWithOpts(ctx)
	if err != nil {
		return ErrNoDocker
	}
	defer engine.Close()
	if _, err := engine.Ping(ctx, client.PingOptions{}); err != nil {
		return ErrNoDocker
	}
	return nil
}

// ContainerSpec describes a container to run.
type ContainerSpec struct {
	Image string
	Env   map[string]string
	// Ports maps TCP ports in the container to ports on the host's loopback.
	// Fixed host ports, unlike those the engine picks, survive a restart.
	Ports map[int]int
	// Files maps paths in the container to their world-readable contents.
	Files map[string][]byte
}

// A Container is a server in Docker. Its sandbox removes it; if this program
// dies first, the reaper of testcontainers-go does.
type Container struct {
	c testcontainers.Container
}

// Run starts a container, without waiting for the server in it.
func (s *Sandbox) Run(ctx context.Context, spec ContainerSpec) (*Container, error) {
	request := testcontainers.ContainerRequest{Image: spec.Image, Env: spec.Env}
	bindings := network.PortMap{}
	for inside, outside := range spec.Ports {
		port, err := network.ParsePort(fmt.Sprintf("%d/tcp", inside))
		if err != nil {
			return nil, err
		}
		request.ExposedPorts = append(request.ExposedPorts, port.String())
		bindings[port] = []network.PortBinding{{HostIP: netip.AddrFrom4([4]byte{127, 0, 0, 1}), HostPort: strconv.Itoa(outside)}}
	}
	request.HostConfigModifier = func(host *container.HostConfig) { host.PortBindings = bindings }
	for path, content := range spec.Files {
		request.Files = append(request.Files, testcontainers.ContainerFile{
			Reader: bytes.NewReader(content), ContainerFilePath: path, FileMode: 0o644,
		})
	}
	c, err := testcontainers.GenericContainer(ctx, testcontainers.GenericContainerRequest{
		ContainerRequest: request, Started: true, Logger: tclog.NewNoopLogger(),
	})
	// A container that failed to start still has to be removed.
	s.onClose(func() error { return testcontainers.TerminateContainer(c, testcontainers.StopTimeout(0)) })
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", spec.Image, err)
	}
	return &Container{c: c}, nil
}

// Start starts a stopped container again, with its data and ports.
func (c *Container) Start(ctx context.Context) error {
	return c.c.Start(ctx)
}

// Stop asks the server to exit, and kills it once grace has passed.
func (c *Container) Stop(ctx context.Context, grace time.Duration) error {
	return c.c.Stop(ctx, &grace)
}

// Kill sends SIGKILL and waits for the exit. A stop with no grace would not
// do: it sends SIGTERM first.
func (c *Container) Kill(ctx context.Context) error {
	engine, err := testcontainers.NewDockerClientWithOpts(ctx)
	if err != nil {
		return err
	}
	defer engine.Close()
	_, err = engine.ContainerStop(ctx, c.c.GetContainerID(), client.ContainerStopOptions{Signal: "SIGKILL"})
	return err
}

// SetPaused freezes or thaws the container's processes.
func (c *Container) SetPaused(ctx context.Context, paused bool) error {
	engine, err := testcontainers.NewDockerClientWithOpts(ctx)
	if err != nil {
		return err
	}
	defer engine.Close()
	if paused {
		_, err = engine.ContainerPause(ctx, c.c.GetContainerID(), client.ContainerPauseOptions{})
	} else {
		_, err = engine.ContainerUnpause(ctx, c.c.GetContainerID(), client.ContainerUnpauseOptions{})
	}
	return err
}

// Exec runs a command in the container and returns its combined output.
func (c *Container) Exec(ctx context.Context, command ...string) (string, error) {
	code, reader, err := c.c.Exec(ctx, command, tcexec.Multiplexed())
	if err != nil {
		return "", err
	}
	output, err := io.ReadAll(reader)
	if err == nil && code != 0 {
		err = fmt.Errorf("exit status %d", code)
	}
	return string(output), err
}

// Running implements Server.
func (c *Container) Running(ctx context.Context) bool {
	state, err := c.c.State(ctx)
	return err == nil && state.Running
}

// Log implements Server.
func (c *Container) Log(ctx context.Context) string {
	reader, err := c.c.Logs(ctx)
	if err != nil {
		return err.Error()
	}
	defer reader.Close()
	output, _ := io.ReadAll(reader) // Part of a log is better than none.
	return tail(output)
}
