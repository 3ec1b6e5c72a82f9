//go:build unix

package cli_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// command is a real process, with its standard error.
func (u user) command(args ...string) (*exec.Cmd, *syncBuffer) {
	ctx, cancel := context.WithTimeout(u.t.Context(), patience)
	u.t.Cleanup(cancel)
	cmd, stderr := exec.CommandContext(ctx, os.Args[0], args...), new(syncBuffer)
	cmd.Env, cmd.Stderr = append(os.Environ(), asCommand+"=1", "RUNNEL_URL="+u.url), stderr
	return cmd, stderr
}

func TestClosedPipeEndsCleanly(t *testing.T) {
	u := onNative(t)
	const total = 200_000 // more than a pipe holds
	stream := u.stream()
	u.typing(numbers(1, total)).ok("publish", stream, "--pack")
	cmd, stderr := u.command("read", stream, "--name", "r", "--follow")
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(pipe).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "1\n", line)
	pipe.Close()
	assert.NoError(t, cmd.Wait())
	assert.Empty(t, stderr.String())

	next, err := strconv.Atoi(strings.TrimSpace(u.ok("read", stream, "--name", "r", "--count", "1")))
	require.NoError(t, err)
	assert.Less(t, next, total)
}

func TestClosedPipeEndsAFollowerOfAQuietStream(t *testing.T) {
	u := onNative(t)
	cmd, stderr := u.command("read", u.streamOf("a\n"), "--follow")
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	_, err = bufio.NewReader(pipe).ReadString('\n')
	require.NoError(t, err)
	pipe.Close()
	assert.NoError(t, cmd.Wait())
	assert.Empty(t, stderr.String())
}

func TestCtrlCKeepsThePlace(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.streamOf("a\n")
		cmd, stderr := u.command("read", stream, "--name", "r", "--follow")
		stdout := new(syncBuffer)
		cmd.Stdout = stdout
		require.NoError(t, cmd.Start())
		stdout.await(t, "a\n")
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		assert.NoError(t, cmd.Wait())
		assert.Empty(t, stderr.String())
		assert.Empty(t, u.ok("read", stream, "--name", "r"))
	})
}
