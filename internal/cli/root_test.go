package cli

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// syncBuffer is an output that several goroutines can write.
type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

type result struct {
	code           int
	stdout, stderr string
}

// execute runs a command with url in its environment.
func execute(ctx context.Context, url string, args ...string) result {
	var stdout, stderr syncBuffer
	code := Run(ctx, args, Process{Stdout: &stdout, Stderr: &stderr, EnvironmentURL: url})
	return result{code, stdout.String(), stderr.String()}
}

// succeed runs a command that must succeed, and returns its output.
func succeed(t *testing.T, args ...string) string {
	t.Helper()
	got := execute(t.Context(), "mem://", args...)
	require.Equal(t, exitOK, got.code, got.stderr)
	return got.stdout
}

func TestUsageMistakes(t *testing.T) {
	for line, want := range map[string]string{
		"raed s":                                    "Did you mean this?",
		"read":                                      "STREAM is missing",
		"read s t":                                  `unexpected argument "t"`,
		"read s --frm 1":                            "unknown flag",
		"read s --url=":                             "--url is empty",
		"read s --url http://localhost":             "unknown scheme",
		"read s --driver official":                  "official driver",
		"read s --format xml":                       "want lines or json or raw",
		"read s --from someday":                     "want first, last, next",
		"read s --key=":                             "it is empty",
		"read s --key k --partition 0":              "[key partition]",
		"read s --key k --tail 1 --name r":          "do not go with --name",
		"read s --template Body":                    "names no field",
		"read s --template {{.Body":                 "unclosed action",
		"read s --template {{.Bdy}}":                "no field .Bdy",
		"read s --template {{.Body}} --format json": "[format template]",
		"offsets skip s r --match-unfiltered":       "needs --filter",
		"read s --until first":                      "want end",
		"read s --from 1 --tail 1":                  "[from tail]",
		"read s --count 0":                          "above zero",
		"read s --name=":                            "it is empty",
		"read s --single-active":                    "need --name",
		"read s --match-unfiltered":                 "needs --filter",
		"read s --follow --until end":               "only an offset",
		"publish s --resume":                        "needs --name",
		"publish s --drop-foreign":                  "needs --format json",
		"publish s -H novalue":                      "NAME=VALUE",
		"publish s -H x-death=1":                    "reserves",
		"declare s --max-bytes 5G":                  "the units are",
		"declare s --max-age 7":                     "the units are",
		"declare s --filter-bytes 1":                "--filter-bytes must be between",
		"declare Name --partitions -1":              `"Name": invalid configuration: --partitions must`,
		"offsets":                                   "get, set, skip or delete",
		"offsets set s r soon":                      "want first",
		"offsets get s r --store redis":             "file:DIR",
		"lag s":                                     "READER is missing",
		"lag s r --watch --interval 0s":             "at least",
		"bench --size 2MB":                          "at most",
		"completion csh":                            "unknown command",
		"exporter --reader without-equal":           "STREAM=NAME",
	} {
		got := execute(t.Context(), "mem://", strings.Fields(line)...)
		assert.Equal(t, exitUsage, got.code, line)
		assert.Contains(t, got.stderr, want, line)
		assert.Contains(t, got.stderr, "--help'.", line)
		assert.Empty(t, got.stdout, line)
	}
}

func TestLibraryWarningsAreShort(t *testing.T) {
	got := execute(t.Context(), "mem://", "declare", "s")
	assert.Equal(t, exitOK, got.code)
	assert.Equal(t, "runnel: warning: the stream has no retention limit, and grows until the disk is full (stream s)\ndeclared \"s\"\n", got.stderr)
}

func TestFlagOverridesTheEnvironment(t *testing.T) {
	got := execute(t.Context(), "bad", "--url", "mem://", "declare", "s")
	assert.Equal(t, exitOK, got.code, got.stderr)
}

func TestHelpVersionAndCompletion(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		assert.Contains(t, succeed(t, append(strings.Fields(cmd.CommandPath())[1:], "--help")...), "Examples:", cmd.CommandPath())
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(new(app).rootCommand())
	assert.Regexp(t, `^runnel version \S+, built with go1`, succeed(t, "--version"))
	assert.Contains(t, succeed(t, "completion", "bash"), "__start_runnel")
	assert.Equal(t, "lines\njson\nraw\n:4\n", succeed(t, cobra.ShellCompRequestCmd, "read", "s", "--format", ""))
	for _, url := range [][]string{{"--url", "amqp://me:secret@localhost"}, {"-u", "rabbitmq-stream://localhost"}} {
		line := slices.Concat([]string{cobra.ShellCompRequestCmd}, url, []string{"read", "s", "--format", ""})
		assert.Equal(t, "lines\njson\nraw\n:4\n", succeed(t, line...))
	}
}
