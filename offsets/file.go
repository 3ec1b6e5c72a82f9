package offsets

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// File is a [Store] with one file for each key. A checkpoint is on disk when
// Save returns, and a crash leaves either the old one or the new one. It is not
// a [Swapper], so it does not fence a second instance of a reader. A running reader
// does give way to a checkpoint that is set by hand: see [Fencing].
//
// A file holds the record of [Checkpoint.MarshalJSON] and a newline, and is
// named STREAM-READER-HASH.json. HASH alone identifies the key: it is the
// SHA-256, in hex, of the stream name's length in decimal, a colon, and both
// names. The rest is a simplified form of the names, for people. A crash may
// leave a file that ends in .tmp, which is safe to remove.
type File struct {
	dir string
	// mu keeps reads apart from renames and removals, which Windows refuses
	// while a file is open.
	mu sync.Mutex
}

// NewFile returns a store in dir, which the first Save creates if need be. Only
// the owner can read what it creates.
func NewFile(dir string) *File {
	return &File{dir: filepath.Clean(dir)}
}

// Load implements [Store].
func (f *File) Load(ctx context.Context, key Key) (Checkpoint, error) {
	if err := ctx.Err(); err != nil {
		return Checkpoint{}, err
	}
	path := f.path(key)
	f.mu.Lock()
	data, err := os.ReadFile(path)
	f.mu.Unlock()
	if errors.Is(err, fs.ErrNotExist) {
		return Checkpoint{}, ErrNoCheckpoint
	}
	if err != nil {
		return Checkpoint{}, fmt.Errorf("load checkpoint: %w", err)
	}
	var checkpoint Checkpoint
	if err := checkpoint.UnmarshalJSON(data); err != nil {
		return Checkpoint{}, fmt.Errorf("load checkpoint from %s: %w", path, err)
	}
	return checkpoint, nil
}

// Save implements [Store].
func (f *File) Save(ctx context.Context, key Key, checkpoint Checkpoint) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	data, err := checkpoint.MarshalJSON()
	if err != nil {
		return err
	}
	if err := f.replace(f.path(key), append(data, '\n')); err != nil {
		return fmt.Errorf("save checkpoint: %w", err)
	}
	return nil
}

// Delete implements [Store].
func (f *File) Delete(ctx context.Context, key Key) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	f.mu.Lock()
	err := os.Remove(f.path(key))
	f.mu.Unlock()
	if err == nil {
		err = syncDir(f.dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("delete checkpoint: %w", err)
	}
	return nil
}

func (f *File) replace(path string, data []byte) error {
	if err := makeDurableDir(f.dir); err != nil {
		return err
	}
	temp, err := os.CreateTemp(f.dir, filepath.Base(path)+".*.tmp")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	err = errors.Join(err, temp.Sync(), temp.Close())
	if err == nil {
		f.mu.Lock()
		err = os.Rename(temp.Name(), path)
		f.mu.Unlock()
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return syncDir(f.dir)
}

func (f *File) path(key Key) string {
	hash := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(key.Stream), key.Stream, key.Reader))
	return filepath.Join(f.dir, fmt.Sprintf("%s-%s-%x.json", fileLabel(key.Stream), fileLabel(key.Reader), hash))
}

// fileLabel reduces a name to characters that every file system takes as they are.
func fileLabel(name string) string {
	const maxBytes = 24
	return strings.Map(func(r rune) rune {
		switch {
		case 'a' <= r && r <= 'z', '0' <= r && r <= '9':
			return r
		case 'A' <= r && r <= 'Z':
			return r - 'A' + 'a'
		}
		return '_'
	}, name[:min(len(name), maxBytes)])
}

// makeDurableDir is os.MkdirAll that also syncs the parent of each new directory.
func makeDurableDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDurableDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // It cannot sync a directory.
	}
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}
