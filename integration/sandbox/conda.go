package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// ErrNoConda means that a package is not cached and nothing can install it.
var ErrNoConda = errors.New("none of micromamba, mamba and conda is on PATH")

// CacheDir returns the directory in the user's cache that holds installed servers.
func CacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "runnel"), nil
}

// Conda returns the prefix under cache of a conda-forge package, and installs
// it on first use. Several processes may call it at once.
func Conda(ctx context.Context, cache, name, version string) (string, error) {
	if version == "" || strings.Trim(version, "0123456789.") != "" {
		return "", fmt.Errorf("%s version %q is not a dotted number", name, version)
	}
	prefix := filepath.Join(cache, name+"-"+version)
	// Prefixes cannot be renamed into place, so a marker tells a finished one.
	marker := filepath.Join(prefix, ".installed")
	if exists(marker) {
		return prefix, nil
	}
	installer, err := findInstaller()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	// One lock for all packages: they share the installer's download cache.
	lock, err := lockFile(ctx, filepath.Join(cache, "install.lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if exists(marker) {
		return prefix, nil
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, installer, "create", "--quiet", "--yes", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", name+"="+version)
	// An installer that outlives this program must go on holding the lock.
	cmd.ExtraFiles = []*os.File{lock}
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("install %s %s with %s: %w\n%s", name, version, installer, err, tail(output))
	}
	return prefix, os.WriteFile(marker, nil, 0o644)
}

func findInstaller() (string, error) {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", ErrNoConda
}

// lockFile returns a file that holds an exclusive lock until it is closed.
func lockFile(ctx context.Context, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			select {
			case <-time.After(200 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
