package sandbox_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/sandbox"
)

const envOwner = "RUNNEL_SANDBOX_OWNER"

func TestMain(m *testing.M) {
	if os.Getenv(envOwner) == "" {
		os.Exit(m.Run())
	}
	if err := ownServer(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// ownServer starts a server with a child, both of which hold its stdout open.
func ownServer() error {
	box, err := sandbox.New("test")
	if err != nil {
		return err
	}
	cmd := exec.Command("sh", "-c", "sleep 60 & pwd >&3; wait")
	cmd.Dir, cmd.ExtraFiles = box.Dir, []*os.File{os.Stdout}
	if _, err := box.Start(cmd); err != nil {
		return err
	}
	time.Sleep(time.Minute)
	return box.Close()
}

func newBox(t *testing.T) *sandbox.Sandbox {
	t.Helper()
	box, err := sandbox.New("test")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, box.Close()) })
	return box
}

func TestNothingOutlivesAKilledOwner(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	require.NoError(t, r.SetReadDeadline(time.Now().Add(30*time.Second)))
	owner := exec.CommandContext(t.Context(), os.Args[0])
	owner.Env, owner.Stdout = append(os.Environ(), envOwner+"=1"), w
	require.NoError(t, owner.Start())
	w.Close()
	dir, err := bufio.NewReader(r).ReadString('\n')
	require.NoError(t, err)
	dir = strings.TrimSpace(dir)
	require.DirExists(t, dir)

	require.NoError(t, owner.Process.Kill())
	require.Error(t, owner.Wait())
	_, err = io.ReadAll(r)
	require.NoError(t, err, "a process still holds the pipe")
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return errors.Is(err, os.ErrNotExist)
	}, 30*time.Second, 50*time.Millisecond)
}

func TestCloseReleasesEverything(t *testing.T) {
	box := newBox(t)
	process, err := box.Start(exec.Command("sleep", "60"))
	require.NoError(t, err)
	port, err := box.Port()
	require.NoError(t, err)
	_, err = net.ListenPacket("udp", sandbox.Addr(port))
	require.Error(t, err, "the port is not leased")

	require.NoError(t, box.Close())
	require.False(t, process.Running(t.Context()))
	require.NoDirExists(t, box.Dir)
}

func TestAwaitShowsTheLogOfAServerThatExits(t *testing.T) {
	process, err := newBox(t).Start(exec.Command("sh", "-c", "echo bad config; exit 1"))
	require.NoError(t, err)
	err = sandbox.Await(t.Context(), process, func(context.Context) error { return io.EOF })
	require.ErrorContains(t, err, "bad config")
}

func TestCondaInstallsOnceForConcurrentCallers(t *testing.T) {
	bin, cache := t.TempDir(), t.TempDir()
	installer := "#!/bin/sh\nsleep 0.2\nmkdir \"$5\" && echo \"$9\" >>\"$5/../calls\"\n"
	require.NoError(t, os.WriteFile(filepath.Join(bin, "micromamba"), []byte(installer), 0o755))
	t.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))

	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			prefix, err := sandbox.Conda(t.Context(), cache, "server", "1.2")
			assert.NoError(t, err)
			assert.DirExists(t, prefix)
		})
	}
	callers.Wait()
	calls, err := os.ReadFile(filepath.Join(cache, "calls"))
	require.NoError(t, err)
	require.Equal(t, "server=1.2\n", string(calls))

	_, err = sandbox.Conda(t.Context(), cache, "server", "../1")
	require.ErrorContains(t, err, "not a dotted number")
	t.Setenv("PATH", "")
	_, err = sandbox.Conda(t.Context(), cache, "server", "2")
	require.ErrorIs(t, err, sandbox.ErrNoConda)
}
