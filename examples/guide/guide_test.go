// Package guide_test follows docs/guide.md, whose programs are in the folders
// here. The tests in docs check that the guide shows them as they are.
package guide_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/examples/internal/exampletest"
)

var consoleBlock = regexp.MustCompile("(?ms)^```console\n(.*?)^```$")

func TestGuide(t *testing.T) {
	guide, programs := read(t, "../../docs/guide.md"), build(t, "./...")
	exampletest.OnBothProtocols(t, func(t *testing.T, target exampletest.Target) {
		sh := shell{t: t, programs: programs, url: target.URL, streams: map[string]string{
			"orders": target.Stream,
			"sales":  exampletest.NewTarget(t, target.URL).Stream,
		}}
		sh.replay(guide)
		checkStandby(sh)
		checkSharing(sh)
	})
}

func TestProgramInTheReadme(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), filepath.Join(build(t, "./hello"), "hello"), "mem://").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, "0 hello\n", string(out))
}

// The worker's tests are those that stop it in the middle of a handler.
func TestServiceShutsDownAsTheWorkerDoes(t *testing.T) {
	consume := regexp.MustCompile(`(?ms)^func consume\(.*?^}$`)
	want := consume.FindString(read(t, "../worker/main.go"))
	require.NotEmpty(t, want)
	require.Equal(t, want, consume.FindString(read(t, "service/main.go")))
}

// checkStandby follows "Run several copies as a group".
func checkStandby(sh shell) {
	first := sh.startService("orders")
	first.expect("orders active: true")
	second := sh.startService("orders")
	sh.run("publish", "orders", "cake")
	first.expect("billed cake")
	first.stop("orders active: false")

	second.expect("orders active: true")
	sh.run("publish", "orders", "pie")
	second.expect("billed pie")
	second.stop("orders active: false")
	assert.Empty(sh.t, sh.run("bill", "orders"), "the shutdown saved the checkpoint")
}

// checkSharing follows "Share the load".
func checkSharing(sh shell) {
	first := sh.startService("sales")
	first.expect("sales-0 active: true", "sales-1 active: true",
		"billed north:tea", "billed south:coffee", "billed east:cocoa", "billed west:milk")
	second := sh.startService("sales")
	first.expect("sales-1 active: false")
	second.expect("sales-1 active: true")
	first.stop("sales-0 active: false")
	second.expect("sales-0 active: true")
	second.stop("sales-0 active: false", "sales-1 active: false")
}

// shell runs the guide's programs, on streams that are the test's own.
type shell struct {
	t             *testing.T
	programs, url string
	streams       map[string]string // by their names in the guide
}

// replay runs each command in the guide's console blocks, and expects the output
// that is shown under it.
func (sh shell) replay(guide string) {
	blocks := consoleBlock.FindAllStringSubmatch(guide, -1)
	require.NotEmpty(sh.t, blocks)
	for _, block := range blocks {
		steps := strings.Split(block[1], "$ go run ./")
		require.Empty(sh.t, steps[0], "a console block starts with a command")
		for _, step := range steps[1:] {
			command, want, _ := strings.Cut(step, "\n")
			words := strings.Fields(command)
			require.Equal(sh.t, want, sh.run(words[0], words[1], words[2:]...), command)
		}
	}
}

func (sh shell) command(program, stream string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(sh.t.Context(), exampletest.Patience)
	sh.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, filepath.Join(sh.programs, program), slices.Insert(args, 0, sh.streams[stream])...)
	cmd.Env = append(os.Environ(), "RUNNEL_URL="+sh.url)
	cmd.Stderr = sh.t.Output()
	return cmd
}

func (sh shell) run(program, stream string, args ...string) string {
	out, err := sh.command(program, stream, args...).Output()
	require.NoError(sh.t, err, program)
	return string(out)
}

// service is a running copy of the guide's service.
type service struct {
	t     *testing.T
	cmd   *exec.Cmd
	lines *bufio.Scanner
	names *strings.Replacer
}

func (sh shell) startService(stream string) service {
	cmd := sh.command("service", stream)
	out, err := cmd.StdoutPipe()
	require.NoError(sh.t, err)
	require.NoError(sh.t, cmd.Start())
	sh.t.Cleanup(func() { _ = cmd.Wait() }) // after a failure, the test's context kills it
	return service{t: sh.t, cmd: cmd, lines: bufio.NewScanner(out), names: strings.NewReplacer(sh.streams[stream], stream)}
}

// expect reads the next lines, which may come in any order.
func (s service) expect(want ...string) {
	s.t.Helper()
	var got []string
	for len(got) < len(want) && s.lines.Scan() {
		got = append(got, s.names.Replace(s.lines.Text()))
	}
	require.ElementsMatch(s.t, want, got)
}

// stop presses Ctrl-C, and expects these last lines and a clean exit.
func (s service) stop(last ...string) {
	s.t.Helper()
	require.NoError(s.t, s.cmd.Process.Signal(os.Interrupt))
	s.expect(last...)
	require.False(s.t, s.lines.Scan(), "it also printed %q", s.lines.Text())
	require.NoError(s.t, s.cmd.Wait())
}

// build compiles programs, and returns the folder that they are in.
func build(t *testing.T, packages string) string {
	folder := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", folder, packages).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return folder
}

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}
