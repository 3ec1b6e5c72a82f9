package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/scratch"
	"github.com/runnel/runnel/streams"
)

const (
	exitOK          = 0
	exitFailure     = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitRefused     = 4
	exitNotFound    = 5
	exitConflict    = 6
	exitBadInput    = 7
	exitInterrupted = 130
)

const exitCodeHelp = `Exit codes:
    0  success, also for a closed pipe and for Ctrl-C in --follow or --watch
    1  any other failure
    2  a mistake in the command line or the URL, or an unsupported setting
    3  the broker cannot be reached, or TLS failed
    4  the login, the virtual host or a permission was refused, or there is no room for a queue
    5  the stream does not exist
    6  a conflict with what the broker holds
    7  input that cannot be published
  130  interrupted before the work was done`

// codedError is a failure whose exit code does not follow from its cause.
type codedError struct {
	code int
	error
}

func (e codedError) Unwrap() error { return e.error }

func withCode(code int, err error) error { return codedError{code, err} }

func usagef(format string, args ...any) error {
	return withCode(exitUsage, fmt.Errorf(format, args...))
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

func exitCode(err error) int {
	var coded codedError
	switch {
	case err == nil || errors.Is(err, errClosedPipe):
		return exitOK
	case errors.As(err, &coded):
		return coded.code
	case isAny(err, context.Canceled):
		return exitInterrupted
	case isAny(err, streams.ErrQueueLimit):
		return exitRefused
	case isAny(err, streams.ErrInvalidURL, streams.ErrInvalidConfig, errors.ErrUnsupported):
		return exitUsage
	case isAny(err, streams.ErrUnavailable, streams.ErrTLS):
		return exitUnreachable
	case isAny(err, streams.ErrAuthentication, streams.ErrVirtualHost, streams.ErrAccessDenied):
		return exitRefused
	case isAny(err, streams.ErrStreamNotFound):
		return exitNotFound
	case isAny(err, streams.ErrConflict, streams.ErrNameTaken, streams.ErrRecreated, streams.ErrExpired, streams.ErrFenced, streams.ErrMixedGroup,
		streams.ErrErased, streams.ErrNothingToSkip):
		return exitConflict
	case isAny(err, streams.ErrInvalidMessage, streams.ErrBrokerLimit, streams.ErrUndeliverable):
		return exitBadInput
	}
	return exitFailure
}

// endless is the result of a command that runs until Ctrl-C, which is then no failure.
func endless(err error) error {
	if errors.Is(err, context.Canceled) && !errors.As(err, new(codedError)) {
		return nil
	}
	return err
}

// report tells the user of err and what to try, and returns the exit code.
func (a *app) report(cmd *cobra.Command, err error) int {
	code := exitCode(err)
	if code == exitOK {
		return code
	}
	text, stores, storeDenied := strings.Cut(err.Error(), " or set ReaderConfig.Store")
	switch {
	case storeDenied && strings.Contains(stores, "offsets.NewServer"):
		a.console.Notef("runnel: %s or use --store server or --store file:DIR", text)
		return code
	case storeDenied:
		a.console.Notef("runnel: %s or use --store file:DIR", text)
		return code
	case code == exitInterrupted && !errors.As(err, new(codedError)) && !errors.Is(err, scratch.ErrLeftBehind):
		text = "interrupted"
	case isAny(err, streams.ErrInvalidConfig, streams.ErrConflict, errors.ErrUnsupported):
		text = inFlagTerms(text)
	}
	a.console.Notef("runnel: %s", text)

	switch {
	case code == exitUsage:
		a.console.Notef("See '%s --help'.", cmd.CommandPath())
	case (code == exitUnreachable || code == exitRefused) && cmd.Name() != "doctor":
		a.console.Notef("Run 'runnel doctor' with the same URL to find the cause.")
	case errors.Is(err, streams.ErrExpired) && cmd.Name() == "skip":
		a.console.Notef("Run 'runnel offsets set STREAM READER first' to carry on from the oldest message left.")
	case errors.Is(err, streams.ErrFenced) && cmd.Name() == "read":
		a.console.Notef("Run the command again to carry on from the new checkpoint.")
	case errors.Is(err, streams.ErrExpired):
		a.console.Notef("Add --skip-expired to carry on from the oldest message left.")
	case errors.Is(err, streams.ErrRecreated):
		a.console.Notef("Run 'runnel offsets delete STREAM READER' to start the reader afresh.")
	}
	return code
}

var (
	// Quoted text is matched too, so that names are passed over.
	wordOrQuote = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\w+`)
	flagOfField = map[string]string{
		"MaxAge": "--max-age", "MaxBytes": "--max-bytes", "SegmentBytes": "--segment-bytes",
		"Partitions": "--partitions", "Replicas": "--replicas", "LeaderLocator": "--leader-locator",
		"FilterBytes": "--filter-bytes", "Pack": "--pack", "Compression": "--compress", "Name": "--name",
		"Until": "--until", "Filters": "--filter", "SingleActive": "--single-active", "Bundle": "--bundle",
	}
)

// inFlagTerms names the flags where the library's error names its settings.
func inFlagTerms(text string) string {
	return wordOrQuote.ReplaceAllStringFunc(text, func(word string) string {
		if flag, ok := flagOfField[word]; ok {
			return flag
		}
		return word
	})
}
