package testdb

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/runnel/runnel/integration/sandbox"
)

const redisVersion = "8"

// Redis returns the host:port of a Redis that stops when the test ends.
func Redis(tb testing.TB) (addr string) {
	tb.Helper()
	return forTest(tb, StartRedis)
}

// StartRedis returns a Redis that runs until Stop or the end of the program.
func StartRedis(ctx context.Context) (*Server, error) {
	return product{
		name:     "redis-server",
		variable: EnvRedisAddr,
		addr:     sandbox.Addr,
		image:    redisImage,
		local:    localRedis,
		probe:    probeRedis,
	}.start(ctx)
}

func redisImage(port int) sandbox.ContainerSpec {
	return sandbox.ContainerSpec{
		Image: cmp.Or(os.Getenv(EnvRedisImage), "redis:"+redisVersion+"-alpine"),
		Ports: map[int]int{6379: port},
	}
}

func localRedis(ctx context.Context, box *sandbox.Sandbox, port int) (*sandbox.Process, error) {
	program, err := findRedis(ctx)
	if err != nil {
		return nil, err
	}
	return box.Start(exec.Command(program, "--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", box.Dir, "--save", ""))
}

func findRedis(ctx context.Context) (string, error) {
	if program, err := exec.LookPath("redis-server"); err == nil {
		return program, nil
	}
	cache, err := sandbox.CacheDir()
	if err != nil {
		return "", err
	}
	prefix, err := sandbox.Conda(ctx, cache, "redis-server", redisVersion)
	return filepath.Join(prefix, "bin", "redis-server"), err
}

func probeRedis(ctx context.Context, addr string) error {
	conn, err := sandbox.Dial(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && reply != "+PONG\r\n" {
		err = fmt.Errorf("PING got %q", reply)
	}
	return err
}
