package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Debian returns the path under cache of a program from /usr/bin, which it takes on first
// use from the first of the packages that has it. It is for programs that need no other
// package. Nothing is installed, so it needs no root and starts no service.
func Debian(ctx context.Context, cache, program string, packages ...string) (string, error) {
	path := filepath.Join(cache, "debian", program)
	if exists(path) {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), "unpack")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	if err := os.MkdirAll(filepath.Join(work, "lists", "partial"), 0o755); err != nil {
		return "", err
	}
	run := func(name string, args ...string) error {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Dir = work
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, tail(output))
		}
		return nil
	}
	apt := func(args ...string) error {
		own := []string{"-o", "Dir::State::Lists=" + filepath.Join(work, "lists"), "-o", "Dir::Cache=" + work}
		return run("apt-get", append(own, args...)...)
	}
	// One source that is out of reach fails the update, and the others may still serve.
	failures := apt("update")
	for _, name := range packages {
		err := apt("download", name)
		if files, _ := filepath.Glob(filepath.Join(work, name+"_*.deb")); len(files) > 0 {
			err = run("dpkg-deb", "--extract", files[0], name)
		}
		if err == nil {
			err = os.Rename(filepath.Join(work, name, "usr", "bin", program), path)
		}
		if err == nil {
			return path, nil
		}
		failures = errors.Join(failures, err)
	}
	return "", fmt.Errorf("get %s from Debian's packages: %w", program, failures)
}
