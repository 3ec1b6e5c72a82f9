// Package testdb provides throwaway Redis and PostgreSQL servers for tests.
//
// Each comes from the first source that is available: the environment, Docker,
// PATH, or conda-forge by way of the user's cache. A server named in the
// environment may be shared, so tests should use keys and tables of their own.
package testdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/runnel/runnel/integration/sandbox"
)

// The environment variables that name a running server, or an image to run.
const (
	EnvRedisAddr     = "RUNNEL_TEST_REDIS_ADDR"
	EnvRedisImage    = "RUNNEL_TEST_REDIS_IMAGE"
	EnvPostgresDSN   = "RUNNEL_TEST_POSTGRES_DSN"
	EnvPostgresImage = "RUNNEL_TEST_POSTGRES_IMAGE"
)

const bootTimeout = time.Minute

// A Server is a running database.
type Server struct {
	// Addr is host:port for Redis, and a connection URL for PostgreSQL.
	Addr string

	box *sandbox.Sandbox // nil for the environment's server
}

// Stop ends the server and deletes its data. It leaves the environment's
// server alone, and may be called more than once.
func (s *Server) Stop() error {
	if s.box == nil {
		return nil
	}
	return s.box.Close()
}

// A product says how to run one kind of database.
type product struct {
	name     string // of its program
	variable string
	addr     func(port int) string
	image    func(port int) sandbox.ContainerSpec
	local    func(ctx context.Context, box *sandbox.Sandbox, port int) (*sandbox.Process, error)
	probe    func(ctx context.Context, addr string) error
}

func (p product) start(ctx context.Context) (*Server, error) {
	if addr := os.Getenv(p.variable); addr != "" {
		return &Server{Addr: addr}, nil
	}
	box, err := sandbox.New(p.name)
	if err != nil {
		return nil, fmt.Errorf("testdb: %w", err)
	}
	addr, err := p.boot(ctx, box)
	if errors.Is(err, sandbox.ErrNoConda) {
		err = fmt.Errorf("not available: set %s, start Docker, or put one of %s, micromamba, mamba and conda on PATH",
			p.variable, p.name)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("testdb: %s: %w", p.name, err), box.Close())
	}
	return &Server{Addr: addr, box: box}, nil
}

func (p product) boot(ctx context.Context, box *sandbox.Sandbox) (string, error) {
	port, err := box.Port()
	if err != nil {
		return "", err
	}
	var server sandbox.Server
	if sandbox.FindDocker(ctx) == nil {
		server, err = box.Run(ctx, p.image(port))
	} else {
		server, err = p.local(ctx, box, port)
	}
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	addr := p.addr(port)
	return addr, sandbox.Await(ctx, server, func(ctx context.Context) error { return p.probe(ctx, addr) })
}

func forTest(tb testing.TB, start func(context.Context) (*Server, error)) string {
	tb.Helper()
	server, err := start(tb.Context())
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := server.Stop(); err != nil {
			tb.Error(err)
		}
	})
	return server.Addr
}
