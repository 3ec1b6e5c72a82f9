package cli_test

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBindingKeysWorkWithEveryCommand(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		const keys = "--binding-keys=emea, amer ,apac"
		geo := uniqueName()
		u.ok("declare", geo, keys, "--max-age", "1h")
		u.ok("declare", geo, keys, "--max-age", "1h")
		u.start("declare", geo, keys, "--partitions", "2").ends(exitUsage, "--partitions is 2")

		publish := []string{"publish", geo, keys, "--route", "key", "--key-separator", ":"}
		u.typing("amer:a\nemea:e\nmars:m\napac:p\n").start(publish...).ends(exitBadInput, "line 3", `"mars" has no binding`, "2 messages stored")
		assert.Equal(t, "a\n", u.ok("read", geo+"-amer"))
		assert.Equal(t, "e\n", u.ok("read", geo, keys, "--partition", "emea"))
		assert.ElementsMatch(t, []string{"a", "e"}, strings.Fields(u.ok("read", geo, keys, "--name", "r")))
		for _, command := range [][]string{{"info", geo}, {"lag", geo, "r"}, {"offsets", "get", geo, "r"}} {
			assert.Regexp(t, `(?s)-emea.*-amer.*-apac`, u.ok(append(command, keys)...), command)
		}
		u.ok("offsets", "set", geo, "r", "first", keys)
		assert.NotContains(t, u.ok("doctor", geo, keys), "FAIL")

		plain := u.stream()
		exporter := u.start("exporter", plain, "--reader", geo+"=r", "--binding-keys", geo+"=emea,amer,apac", "--listen", "127.0.0.1:0")
		exporter.stderr.await(t, "/metrics")
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, regexp.MustCompile(`http://\S+/metrics`).FindString(exporter.stderr.String()), nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		metrics, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Regexp(t, `lag\S*"`+geo+`-amer"\S* 1\n`, string(metrics))
		exporter.interrupt()

		u.typing("x\n").start("publish", geo, keys, "--key", "amer").ends(exitOK, "by hash")
		assert.NotContains(t, u.typing("x\n").start("publish", geo, keys, "--route", "hash").ends(exitOK).stderr.String(), "by hash")
		u.start("delete", geo, "--binding-keys", "emea,amer,apc").ends(exitConflict, "apc")
		u.at(broker.AMQPURL()).start("read", geo).ends(exitNotFound, "--binding-keys")
		u.at(broker.AMQPURL()).start("delete", geo, "--if-exists").ends(exitOK, "--binding-keys")

		u.ok("offsets", "delete", geo, "r", keys)
		u.ok("delete", geo, keys)
		u.start("info", geo+"-apac").ends(exitNotFound)
	})
}

func TestPartitionsWithNamesOfTheirOwn(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		geo := uniqueName()
		with := func(args ...string) []string {
			return append(args, "--binding", "us="+geo+".west", "--binding", "a=b="+geo+".east")
		}
		u.ok(with("declare", geo, "--max-age", "1h")...)
		u.typing("x\n").ok(with("publish", geo, "--route", "key", "--key", "a=b", "--name", "p")...)
		assert.Equal(t, "x\n", u.ok("read", geo+".east"))
		u.ok(with("delete", geo)...)
	})
}

func TestMistakesInBindingKeys(t *testing.T) {
	u := onNative(t)
	for note, args := range map[string][]string{
		"number 1":         {"declare", "geo", "--binding-keys", ""},
		"number 3":         {"declare", "geo", "--binding-keys", "a,b,"},
		"given twice":      {"declare", "geo", "--binding-keys", "a, a"},
		"255 bytes":        {"declare", "geo", "--binding-keys", strings.Repeat("k", 252)},
		`argument "b"`:     {"declare", "geo", "--binding-keys", "a,", "b"},
		"in one":           {"declare", "geo", "--binding-keys", "a", "--binding-keys", "b"},
		"KEY=PARTITION":    {"declare", "geo", "--binding", "a"},
		"needs a STREAM":   {"doctor", "--binding-keys", "a"},
		"with STREAM=":     {"exporter", "geo", "orders", "--binding-keys", "a"},
		"want hash or key": {"publish", "geo", "--route", "keys"},
	} {
		u.start(args...).ends(exitUsage, note)
	}
	u.typing("x\n").start("publish", u.stream(), "--route", "key").ends(exitUsage, "needs a super stream")
}
