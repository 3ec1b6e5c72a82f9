// Package released builds the released version of Runnel, for tests that mix it
// with the working tree. The source comes from the repository's history, so the
// clone must not be shallow, and is kept in the user's cache directory.
package released

import (
	"archive/zip"
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The API check reads this file too.
//
//go:embed commit.txt
var commit string

// Command returns the path of the released runnel command.
func Command(tb testing.TB) string {
	tb.Helper()
	dir := cached(tb, "bin", func(dir string) error {
		return build(tb.Context(), source(tb), executable(dir, "runnel"), "./cmd/runnel")
	})
	return executable(dir, "runnel")
}

// Program builds the main package in dir against the released library, and
// returns the path of the executable. The program may import the public packages
// and any module that the release required. Keep dir under testdata.
func Program(tb testing.TB, dir string) string {
	tb.Helper()
	dir, err := filepath.Abs(dir)
	require.NoError(tb, err)
	entries, err := os.ReadDir(dir)
	require.NoError(tb, err)
	// Files named one by one resolve their imports in the module that go runs in.
	var files []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".go" {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	require.NotEmpty(tb, files, "no Go files in %s", dir)
	program := executable(tb.TempDir(), filepath.Base(dir))
	require.NoError(tb, build(tb.Context(), source(tb), program, files...))
	return program
}

// Run runs an executable that must succeed, and returns its standard output.
func Run(tb testing.TB, stdin, program string, args ...string) string {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	stdout, err := output(cmd)
	require.NoError(tb, err)
	return string(stdout)
}

// source returns the directory of the released tree.
func source(tb testing.TB) string {
	tb.Helper()
	return cached(tb, "src", func(dir string) error {
		root, err := output(exec.CommandContext(tb.Context(), "git", "rev-parse", "--show-toplevel"))
		if err != nil {
			return err
		}
		archive, err := output(exec.CommandContext(tb.Context(), "git", "-C", strings.TrimSpace(string(root)),
			"archive", "--format=zip", strings.TrimSpace(commit)))
		if err != nil {
			return fmt.Errorf("the released commit needs a full clone: %w", err)
		}
		files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
		if err != nil {
			return err
		}
		return os.CopyFS(dir, files)
	})
}

// cached returns a directory that fill has filled, now or in an earlier run. It
// appears by a rename, so that no other test process sees it half made.
func cached(tb testing.TB, name string, fill func(dir string) error) string {
	tb.Helper()
	cache, err := os.UserCacheDir()
	require.NoError(tb, err)
	dir := filepath.Join(cache, "runnel", "released-"+strings.TrimSpace(commit), name)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	require.NoError(tb, os.MkdirAll(filepath.Dir(dir), 0o755))
	draft, err := os.MkdirTemp(filepath.Dir(dir), name+"-")
	require.NoError(tb, err)
	defer os.RemoveAll(draft)
	require.NoError(tb, fill(draft))
	err = os.Rename(draft, dir)
	require.DirExists(tb, dir, "rename: %v", err) // which fails if another process came first
	return dir
}

func build(ctx context.Context, moduleDir, target string, inputs ...string) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-buildvcs=false", "-o", target}, inputs...)...)
	cmd.Dir = moduleDir
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	_, err := output(cmd)
	return err
}

func executable(dir, name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(dir, name)
}

// output leaves the arguments out of its error, as they may hold a password.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, &stderr)
	}
	return stdout, nil
}
