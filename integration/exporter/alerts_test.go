package exporter_test

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/sandbox"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	// Reading the files also keeps go test from using a cached result after they change.
	read := func(path string) string {
		text, err := os.ReadFile("../../" + path)
		require.NoError(t, err)
		return string(text)
	}
	tests, manual := read("monitoring/alerts_test.yml"), read("docs/monitoring.md")
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read("monitoring/alerts.yml"), -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Contains(t, tests, alert[1], "each alert has a test")
		assert.Contains(t, manual, "| `"+alert[1]+"` |", "each alert is in the manual")
	}

	promtool, err := findPromtool(t.Context())
	require.NoError(t, err, "put promtool, which comes with Prometheus, on PATH")
	output, err := exec.CommandContext(t.Context(), promtool, "test", "rules", "../../monitoring/alerts_test.yml").CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func findPromtool(ctx context.Context) (string, error) {
	if program, err := exec.LookPath("promtool"); err == nil {
		return program, nil
	}
	cache, err := sandbox.CacheDir()
	if err != nil {
		return "", err
	}
	// conda-forge's Prometheus lacks it. Debian 13 gave it a package of its own.
	return sandbox.Debian(ctx, cache, "promtool", "promtool", "prometheus")
}
