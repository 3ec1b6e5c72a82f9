package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/internal/cli/management"
)

// completionTimeout is short, as the shell stands still meanwhile.
const completionTimeout = 2 * time.Second

// completeStreams makes the shell complete each argument that a command's usage line
// calls STREAM, SOURCE, DESTINATION or READER, for cmd and all below it.
func (a *app) completeStreams(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.completeStreams(sub)
	}
	otherwise := cmd.ValidArgsFunction
	if !isStreamArgument(argumentAt(cmd, 0)) {
		return
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, begun string) ([]cobra.Completion, cobra.ShellCompDirective) {
		argument := argumentAt(cmd, len(args))
		elsewhere := argument == "DESTINATION" && cmd.Flags().Changed("to-url")
		switch {
		case isStreamArgument(argument) && !elsewhere, argument == "READER":
			names := slices.DeleteFunc(a.namesFor(cmd, argument, args), func(name string) bool {
				// The shell would act on a control character, and reads a tab as the start of a description.
				return !strings.HasPrefix(name, begun) || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || console.Unsafe(r) })
			})
			return names, cobra.ShellCompDirectiveNoFileComp
		case otherwise != nil:
			return otherwise(cmd, args, begun)
		}
		return nil, cobra.ShellCompDirectiveDefault
	}
}

func isStreamArgument(name string) bool {
	return name == "STREAM" || name == "SOURCE" || name == "DESTINATION"
}

// argumentAt returns what the usage line calls an argument, or "" past the last.
func argumentAt(cmd *cobra.Command, index int) string {
	names := strings.Fields(cmd.Use)[1:]
	if last := len(names) - 1; index > last {
		if last < 0 || !strings.Contains(names[last], "...") {
			return ""
		}
		index = last
	}
	return strings.Trim(names[index], "[].")
}

// namesFor returns none after a failure, for which a shell has no place.
func (a *app) namesFor(cmd *cobra.Command, argument string, args []string) []string {
	api, err := management.Of(cmd)
	if api == nil || err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	catalog, err := a.catalog(ctx, api)
	if err != nil {
		return nil
	}
	if argument != "READER" {
		return catalog.Names()
	}
	users, _ := catalog.Users(ctx, nil, args[0])
	return readerNames(users.Readers)
}
