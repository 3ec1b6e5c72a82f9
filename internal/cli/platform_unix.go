//go:build unix

package cli

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// enableEscapes reports whether terminals act on escape sequences.
func enableEscapes() bool { return true }

func isClosedPipe(err error) bool { return errors.Is(err, syscall.EPIPE) }

func stdoutClosed() bool {
	polled := []unix.PollFd{{Fd: int32(unix.Stdout), Events: unix.POLLOUT}}
	_, err := unix.Poll(polled, 0)
	return err == nil && polled[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
