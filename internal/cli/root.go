// Package cli implements the runnel command.
package cli

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/streams"
)

// app is what the commands share.
type app struct {
	Process
	console *console.Console

	url      string
	driver   string
	verbose  bool
	bindings bindingFlags
	// options are those that the flags give every client.
	options []streams.Option
}

// Run executes a command line and returns its exit code. It stops when ctx ends.
func Run(ctx context.Context, args []string, p Process) int {
	p.Stdout = &output{ctx: ctx, to: p.Stdout}
	a := &app{Process: p, console: console.New(p.Stderr, p.StderrIsTerminal && p.CanRedraw, args...)}
	root := a.rootCommand()
	root.SetArgs(spellAges(root, args))
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	addCompletion(root)

	// Whatever cobra refuses before a command starts is a mistake in its usage.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Name() == cobra.ShellCompRequestCmd { // its arguments are the whole unfinished line
			return nil
		}
		err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), refuseURLs(args))
		if cmd.Flags().Changed("url") && a.url == "" {
			err = errors.New("--url is empty") // an unset variable must not select another broker
		}
		if err == nil {
			a.options, err = a.bindings.options(cmd, args)
		}
		if p.SetDefaultLog != nil {
			p.SetDefaultLog(a.console.Logger(a.verbose))
		}
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		err = withCode(exitUsage, err)
	}
	return a.report(cmd, err)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "runnel",
		Short: "Publish to, read and inspect RabbitMQ streams",
		Long: `Publish to, read and inspect RabbitMQ streams.

The URL's scheme picks the protocol: rabbitmq-stream://, rabbitmq-stream+tls://,
amqp:// or amqps://, followed by USER:PASSWORD@HOST:PORT/VHOST. A comma-separated
list is tried in order. Prefer ` + urlVariable + ` to --url for a password, as other
users of the machine can see a command's arguments.

Data goes to standard output, and all else to standard error.

` + exitCodeHelp,
		Example: `  export RUNNEL_URL=rabbitmq-stream://localhost
  runnel declare events --max-age 7D
  echo hello | runnel publish events
  runnel read events --from 15m --follow`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	// The variable is not the flag's default, which help would print.
	flags.StringVarP(&a.url, "url", "u", "", "the broker's `URL` (default $"+urlVariable+", or else localhost)")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "also report reconnects and other changes of state")
	flags.Var(choice(&a.driver, driverRunnel, driverOfficial), "driver", "whose code speaks the stream protocol")
	suggest(root, "driver", driverRunnel, driverOfficial)
	suggest(root, "url")
	root.AddCommand(a.benchCommand())
	root.AddCommand(a.bindings.addTo(a.declareCommand(), a.readCommand(), a.deleteCommand(), a.offsetsCommand())...)
	root.AddCommand(a.publishingCommands()...)
	root.AddCommand(a.inspectingCommands()...)
	a.completeStreams(root)
	return root
}

// addCompletion adds cobra's command, which by itself would answer an unknown shell
// with its help text as the script.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.Example = "  source <(runnel completion bash)"
			cmd.RunE = func(*cobra.Command, []string) error { return usagef("want bash, zsh, fish or powershell") }
		}
	}
}

func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "(unknown)"
	}
	return cmp.Or(info.Main.Version, "(devel)") + ", built with " + info.GoVersion
}
