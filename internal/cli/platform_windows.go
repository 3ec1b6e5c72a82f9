package cli

import (
	"errors"

	"golang.org/x/sys/windows"
)

// enableEscapes reports whether terminals act on escape sequences, which a Windows
// console does only on request.
func enableEscapes() bool {
	for _, handle := range []windows.Handle{windows.Stdout, windows.Stderr} {
		var mode uint32
		if windows.GetConsoleMode(handle, &mode) == nil &&
			windows.SetConsoleMode(handle, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) != nil {
			return false
		}
	}
	return true
}

func isClosedPipe(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}

// stdoutClosed cannot tell: on Windows a closed pipe shows at the next write.
func stdoutClosed() bool { return false }
