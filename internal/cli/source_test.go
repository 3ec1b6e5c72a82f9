package cli

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProgressHasAPercentageOnlyForAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "input")
	require.NoError(t, os.WriteFile(path, []byte("12345678"), 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	for in, want := range map[io.Reader]string{file: "25%, at work", strings.NewReader("12345678"): "at work"} {
		measured := measure(in)
		_, err := io.ReadFull(measured, make([]byte, 2))
		require.NoError(t, err)
		assert.Equal(t, want, withPercentage(func() string { return "at work" }, measured.progress)())
	}
}
