package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const nodeVersion = "22"

// NodeProject copies the project in source to dir, and installs the packages that its lock
// file names. It returns the program node, from PATH or else from conda-forge.
func NodeProject(ctx context.Context, source, dir string) (node string, err error) {
	node, noNode := exec.LookPath("node")
	npm, noNPM := exec.LookPath("npm")
	if noNode != nil || noNPM != nil {
		cache, err := CacheDir()
		if err != nil {
			return "", err
		}
		prefix, err := Conda(ctx, cache, "nodejs", nodeVersion)
		if err != nil {
			return "", fmt.Errorf("node and npm are not on PATH: %w", err)
		}
		node, npm = filepath.Join(prefix, "bin", "node"), filepath.Join(prefix, "bin", "npm")
	}
	if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
		return "", err
	}
	install := exec.CommandContext(ctx, npm, "ci", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund")
	install.Dir = dir
	install.Env = append(os.Environ(), "PATH="+filepath.Dir(node)+string(os.PathListSeparator)+os.Getenv("PATH"))
	if output, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("npm ci: %w\n%s", err, tail(output))
	}
	return node, nil
}
