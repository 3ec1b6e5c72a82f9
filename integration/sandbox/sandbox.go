// Package sandbox runs throwaway servers for tests, as local processes or as
// containers, and sees to it that none of them outlives the program.
//
// It needs a Unix system.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"
)

// Ports come from below the ephemeral range, where an outgoing connection
// cannot take one while its server is starting or restarting.
const (
	firstPort = 10000
	portCount = 15000
)

// A Sandbox owns a temporary directory, ports, processes and containers.
type Sandbox struct {
	// Dir is removed by Close, or soon after the program dies.
	Dir string

	mu       sync.Mutex
	cleanups []func() error
}

// New creates a sandbox whose directory is named after name.
func New(name string) (*Sandbox, error) {
	dir, err := os.MkdirTemp("", "runnel-"+name+"-")
	if err != nil {
		return nil, err
	}
	// The pause lets the servers die first, so that nothing is still writing.
	janitor, err := startWatchdog(`sleep 1; rm -rf -- "$1"`, dir)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	s := &Sandbox{Dir: dir}
	s.onClose(func() error {
		defer janitor.killGroup()
		return os.RemoveAll(dir)
	})
	return s, nil
}

// Close releases everything, newest first. Later calls do nothing.
func (s *Sandbox) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for _, cleanup := range slices.Backward(s.cleanups) {
		errs = append(errs, cleanup())
	}
	s.cleanups = nil
	return errors.Join(errs...)
}

func (s *Sandbox) onClose(cleanup func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

// Port reserves a free loopback TCP port until Close. The UDP port of the same
// number serves as a lease that sandboxes in other processes respect.
func (s *Sandbox) Port() (int, error) {
	var err error
	for range 200 {
		port := firstPort + rand.IntN(portCount)
		var lease net.PacketConn
		if lease, err = net.ListenPacket("udp", Addr(port)); err != nil {
			continue
		}
		var probe io.Closer
		if probe, err = net.Listen("tcp", Addr(port)); err != nil {
			lease.Close()
			continue
		}
		s.onClose(lease.Close)
		return port, probe.Close()
	}
	return 0, fmt.Errorf("no free loopback port: %w", err)
}

// Addr returns the loopback address of port.
func Addr(port int) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
}

// A Server is a running Process or Container.
type Server interface {
	// Running reports whether the server has yet to exit.
	Running(ctx context.Context) bool
	// Log returns the end of the server's output.
	Log(ctx context.Context) string
}

// Await calls ready until it succeeds, the server exits or ctx ends.
func Await(ctx context.Context, server Server, ready func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := ready(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if !server.Running(ctx) && ctx.Err() == nil {
			return fmt.Errorf("exited while starting:\n%s", server.Log(ctx))
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("not ready: %w (last probe: %w)\n%s", ctx.Err(), err, server.Log(context.WithoutCancel(ctx)))
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Dial connects to addr and applies the deadline of ctx to the connection.
func Dial(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	if err := conn.SetDeadline(deadline); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func tail(output []byte) string {
	return string(output[max(0, len(output)-4096):])
}
