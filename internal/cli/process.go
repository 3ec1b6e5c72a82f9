package cli

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

// Process is what the command takes from the operating system.
type Process struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	StdinIsTerminal, StdoutIsTerminal, StderrIsTerminal bool
	StdoutIsFile                                        bool
	// StdoutClosed, if set, reports whether the reader of a pipe has gone.
	StdoutClosed func() bool
	// CanRedraw is set if those terminals act on escape sequences.
	CanRedraw      bool
	EnvironmentURL string
	// EnvironmentToURL is for the destination of copy and redrive.
	EnvironmentToURL string
	// SetDefaultLog, if set, is told where other libraries' logs should go.
	SetDefaultLog func(*slog.Logger)
}

// Main runs the command with this program's arguments, files and signals, and
// returns its exit code.
func Main() int {
	// A closed pipe then shows as a failed write, and the command can clean up.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills at once

	return Run(ctx, os.Args[1:], Process{
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		StdinIsTerminal:  isTerminal(os.Stdin),
		StdoutIsTerminal: isTerminal(os.Stdout),
		StderrIsTerminal: isTerminal(os.Stderr),
		StdoutIsFile:     isRegular(os.Stdout),
		StdoutClosed:     stdoutClosed,
		CanRedraw:        os.Getenv("TERM") != "dumb" && enableEscapes(),
		EnvironmentURL:   os.Getenv(urlVariable),
		EnvironmentToURL: os.Getenv(toURLVariable),
		SetDefaultLog:    slog.SetDefault,
	})
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
