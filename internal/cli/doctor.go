package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/internal/cli/doctor"
	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/endpoint"
)

func (a *app) doctorCommand() *cobra.Command {
	var (
		format string
		api    func() (*management.Client, error)
	)
	cmd := &cobra.Command{
		Use:   "doctor [STREAM]",
		Short: "Find out why a connection fails, and how to mend it",
		Long: `Check each URL step by step: host name, port, TLS, stream plugin, login, virtual
host, advertised address and permissions. Say how to mend the first failure.
With --management-url, also warn of policies that harm the runnel.* streams.

Permissions and size limits are tried on a temporary stream named runnel.doctor.*,
which is then deleted. With STREAM only permissions are, and nothing is written.`,
		Example: `  runnel doctor --url rabbitmq-stream://broker.example,amqp://broker.example
  runnel doctor events`,
		Args:              arguments("[STREAM]"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			examiner := doctor.Examiner{Dial: a.dial}
			if examiner.Management, err = api(); err != nil {
				return err
			}
			if len(args) == 1 {
				examiner.Stream = args[0]
			}
			return a.doctor(cmd.Context(), examiner, format)
		},
	}
	reportFlag(cmd, &format)
	api = management.Flag(cmd)
	return cmd
}

func (a *app) doctor(ctx context.Context, examiner doctor.Examiner, format string) error {
	var first error
	urls, failed := endpoint.Split(a.urls()), 0
	for i, url := range urls {
		stopProgress := a.console.Progress(func() string { return fmt.Sprintf("checking URL %d of %d", i+1, len(urls)) })
		report, err := examiner.Examine(ctx, url)
		stopProgress()
		if ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if err != nil {
			first, failed = cmp.Or(first, err), failed+1
		}
		report.URL = cmp.Or(report.URL, fmt.Sprintf("URL %d", i+1))
		text := describe(report)
		if i > 0 {
			text = "\n" + text
		}
		// The exit code still counts after the output's reader has gone.
		if err := show(a, format, text, report); err != nil && !errors.Is(err, errClosedPipe) {
			return err
		}
	}
	if first != nil {
		return withCode(exitCode(first), fmt.Errorf("%d of %s failed", failed, count(uint64(len(urls)), "URL")))
	}
	return nil
}

func describe(report doctor.Report) string {
	steps := new(table)
	remedies := ""
	for _, step := range report.Steps {
		status := string(step.Status)
		if step.Status == doctor.Failed {
			status = strings.ToUpper(status)
		}
		steps.add("  "+status, step.Name, step.Detail)
		if step.Remedy != "" {
			remedies += fmt.Sprintf("  To mend (%s): %s\n", step.Name, console.Escape(step.Remedy))
		}
	}
	return console.Escape(report.URL) + "\n" + steps.String() + remedies
}
