package cli_test

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const secret = "s3cr3t"

// changed returns a URL with another login, or with another path if one is given.
func changed(t *testing.T, raw string, login *url.Userinfo, path string) string {
	u, err := url.Parse(raw)
	require.NoError(t, err)
	if login != nil {
		u.User = login
	}
	if path != "" {
		u.Path, u.RawPath = path, ""
	}
	return u.String()
}

func closedAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}

// manage calls the management API.
func manage(t *testing.T, method, path, body string) []byte {
	request, err := http.NewRequest(method, broker.ManagementURL()+"/api/"+path, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Less(t, response.StatusCode, 300, "%s", reply)
	return reply
}

func TestDeclareAndDelete(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		flags := strings.Fields("--max-bytes 5GB --segment-bytes 100MiB --replicas 1 --leader-locator client-local --filter-bytes 32")
		stream := u.stream(flags...)
		var queue struct{ Arguments json.RawMessage }
		require.NoError(t, json.Unmarshal(manage(t, http.MethodGet, "queues/%2f/"+stream, ""), &queue))
		assert.JSONEq(t, `{"x-queue-type":"stream","x-max-age":"3600s","x-max-length-bytes":5000000000,
			"x-stream-max-segment-size-bytes":104857600,"x-initial-cluster-size":1,
			"x-queue-leader-locator":"client-local","x-stream-filter-size-bytes":32}`, string(queue.Arguments))

		assert.Empty(t, u.ok(append([]string{"declare", stream, "--max-age", "60m"}, flags...)...))
		u.start("declare", stream, "--max-age", "2h").ends(exitConflict, "different settings", "--max-age")
		u.ok("delete", stream)
		u.ok("delete", stream, "--if-exists")
		for _, command := range []string{"delete", "read", "publish", "info"} {
			u.typing("a").start(command, stream).ends(exitNotFound, stream, "stream not found")
		}
	})
}

func TestNoOutputShowsThePassword(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		wrong := changed(t, u.url, url.UserPassword("guest", secret), "")
		closed := "amqp://me:" + secret + "@" + closedAddress(t)
		for _, c := range []struct {
			url  string
			code int
			args []string
		}{
			{wrong, exitOK, []string{"--help"}},
			{wrong, exitRefused, []string{"read", "s"}},
			{wrong, exitRefused, []string{"doctor"}},
			{wrong, exitRefused, []string{"bench"}},
			{closed, exitUnreachable, []string{"read", "s"}},
			{closed + "," + u.url, exitNotFound, []string{"info", uniqueName()}},
			{"amqp://me:" + secret + "/#@127.0.0.1", exitUsage, []string{"doctor", "--format", "json"}},
			{"mem://", exitUsage, []string{wrong}},
			{"mem://", exitUsage, []string{"declare", wrong}},
			{"mem://", exitUsage, []string{"read", "s", wrong}},
			{"mem://", exitUsage, []string{"read", "s", "--count", wrong}},
			{"mem://", exitUsage, []string{"read", "s", "-x" + wrong}},
			{"mem://", exitUsage, []string{"help", wrong}},
			{"mem://", exitUsage, []string{"exporter", "s", "http://me:" + secret + "@127.0.0.1:1"}},
		} {
			j := u.at(c.url).start(c.args...).ends(c.code)
			shown := j.stdout.String() + j.stderr.String()
			assert.NotEmpty(t, shown)
			assert.NotContains(t, shown, secret, "%q", c.args)
		}
	})
}

func TestAnAtSignInALoginLeavesTheCause(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		wrong := changed(t, u.url, url.UserPassword("ada@example.com", secret), "")
		u.start("read", "s", "--url", wrong).ends(exitRefused, "login refused", "ada@example.com")
	})
}

func TestOfficialDriver(t *testing.T) {
	u := onNative(t)
	stream := u.stream()
	u.typing(numbers(1, 3)).ok("--driver", "official", "publish", stream)
	assert.Equal(t, numbers(1, 3), u.ok("read", stream, "--driver", "official"))
	assert.Contains(t, u.ok("info", stream, "--driver", "official", "--format", "json"), `"transport":"official"`)
}
