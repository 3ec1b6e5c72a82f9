package cli_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/cli/doctor"
)

// lastStep runs doctor, which must end with code.
func (u user) lastStep(code int, args ...string) doctor.Step {
	u.t.Helper()
	var report doctor.Report
	output := u.start(append([]string{"doctor", "--format", "json"}, args...)...).ends(code).stdout.String()
	require.NoError(u.t, json.Unmarshal([]byte(output), &report))
	require.Equal(u.t, code == exitOK, report.OK)
	return report.Steps[len(report.Steps)-1]
}

func TestDoctorNamesTheFirstFailure(t *testing.T) {
	u := onNative(t)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	secure, trusting := "amqps://"+server.Listener.Addr().String(), "?cacertfile="+url.QueryEscape(authority)
	node := broker.Nodes[0]

	for _, c := range []struct {
		url          string
		code         int
		step, remedy string
	}{
		{"127.0.0.1", exitUsage, "URL", "rabbitmq-stream://USER"},
		{"amqp://no..name", exitUnreachable, "name", "spelling"}, // malformed, so no server is asked
		{"rabbitmq-stream://" + closedAddress(t), exitUnreachable, "port", "rabbitmq-plugins enable rabbitmq_stream"},
		{secure, exitUnreachable, "TLS", "cacertfile=PATH"},
		{secure + trusting + "&server_name_indication=other", exitUnreachable, "TLS", "a host name that the certificate lists"},
		{secure + trusting + ".missing", exitUsage, "TLS", "check the paths"},
		{secure + trusting + "&connection_timeout=3000", exitUnreachable, "protocol", "suits the scheme"},
		{"amqps://" + node.AMQPAddr, exitUnreachable, "TLS", "does not seem to speak TLS"},
		{"rabbitmq-stream://" + node.AMQPAddr, exitUnreachable, "stream plugin", "suits the scheme"},
		{changed(t, u.url, url.UserPassword("no'one", secret), ""), exitRefused, "login", `change_password 'no'\''one'`},
		{changed(t, broker.AMQPURL(), url.UserPassword("", strings.Repeat(secret, 2000)), ""), exitUnreachable, "login", "raise initial_frame_max"},
		{u.url + "?auth_mechanism=external", exitRefused, "login", "use a TLS scheme"},
		{changed(t, u.url, nil, "/missing"), exitRefused, "vhost", "set_permissions -p missing"},
		{changed(t, broker.AMQPURL(), nil, "/missing"), exitRefused, "vhost", "set_permissions -p missing"},
	} {
		step := u.at(c.url).lastStep(c.code)
		assert.Equal(t, c.step, step.Name, c.url)
		assert.Equal(t, doctor.Failed, step.Status, c.url)
		assert.Contains(t, step.Remedy, c.remedy, c.url)
	}
}

func TestDoctorChecksEveryURL(t *testing.T) {
	u := onNative(t)
	output := u.at("amqp://"+closedAddress(t)+","+u.url).start("doctor").ends(exitUnreachable, "1 of 2 URLs failed").stdout.String()
	assert.Regexp(t, `(?s)FAILED +port.*To mend \(port\): .*ok +advertised address.*ok +permissions`, output)

	u.Stdout = writerFunc(func([]byte) (int, error) { return 0, syscall.EPIPE })
	u.at(u.url + ",amqp://" + closedAddress(t)).start("doctor").ends(exitUnreachable)
}

// account is a user with a virtual host of its own, both named name.
type account struct {
	t    *testing.T
	name string
}

func newAccount(t *testing.T) account {
	a := account{t, uniqueName()}
	manage(t, http.MethodPut, "vhosts/"+a.name, "{}")
	t.Cleanup(func() { manage(t, http.MethodDelete, "vhosts/"+a.name, "") })
	manage(t, http.MethodPut, "users/"+a.name, fmt.Sprintf(`{"password":%q,"tags":""}`, secret))
	t.Cleanup(func() { manage(t, http.MethodDelete, "users/"+a.name, "") })
	a.permit(".*", ".*", ".*")
	return a
}

func (a account) url(base string) string {
	return changed(a.t, base, url.UserPassword(a.name, secret), "/"+a.name)
}

func (a account) permit(configure, write, read string) {
	manage(a.t, http.MethodPut, "permissions/"+a.name+"/"+a.name, fmt.Sprintf(`{"configure":%q,"write":%q,"read":%q}`, configure, write, read))
}

func (a account) assertNoQueues() {
	assert.JSONEq(a.t, "[]", string(manage(a.t, http.MethodGet, "queues/"+a.name, "")))
}

func TestDoctorTriesPermissionsAndLeavesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		account := newAccount(t)
		u = u.at(account.url(u.url))
		assert.Equal(t, doctor.OK, u.lastStep(exitOK).Status)
		for _, rights := range [][3]string{{"", ".*", ".*"}, {".*", "", ".*"}, {".*", ".*", ""}} {
			account.permit(rights[0], rights[1], rights[2])
			step := u.lastStep(exitRefused)
			assert.Equal(t, "permissions", step.Name)
			assert.Contains(t, step.Remedy, "set_permissions -p "+account.name)
		}
		account.assertNoQueues()

		account.permit(".*", ".*", ".*")
		assert.Contains(t, u.lastStep(exitNotFound, "events").Remedy, "runnel declare")
		u.ok("declare", "events")
		assert.Equal(t, doctor.OK, u.lastStep(exitOK, "events").Status)
		account.permit("", "", "events")
		assert.Contains(t, u.lastStep(exitOK, "events").Detail, `may read "events"`)
		assert.Empty(t, u.ok("read", "events"))
		advice := u.start("read", "events", "--name", "r").ends(exitRefused, "runnel.checkpoint.", "--store file:DIR").stderr.String()
		assert.Equal(t, u.client().Transport().Name() == "native", strings.Contains(advice, "--store server"), advice)
		account.permit("", "", "")
		assert.Equal(t, "permissions", u.lastStep(exitRefused, "events").Name)
	})
}

func TestBenchComparesURLsAndLeavesNothing(t *testing.T) {
	u, account := onNative(t), newAccount(t)
	u = u.at(strings.Join([]string{account.url(u.url), "amqp://" + closedAddress(t), account.url(broker.AMQPURL()), "mem://"}, ","))
	output := u.start("bench", "--count", "20", "--size", "1kB", "--format", "json").ends(exitUnreachable).stdout.String()
	assert.NotContains(t, output, secret)
	var transports []string
	for line := range strings.Lines(output) {
		var r struct {
			Transport     string
			BodyBytes     int64   `json:"body_bytes"`
			PublishRate   float64 `json:"publish_per_second"`
			ReadRate      float64 `json:"read_per_second"`
			MedianLatency float64 `json:"confirm_p50_ms"`
			TailLatency   float64 `json:"confirm_p99_ms"`
		}
		require.NoError(t, json.Unmarshal([]byte(line), &r))
		assert.Positive(t, min(r.PublishRate, r.ReadRate))
		assert.Positive(t, r.MedianLatency)
		assert.LessOrEqual(t, r.MedianLatency, r.TailLatency)
		assert.EqualValues(t, 1000, r.BodyBytes)
		transports = append(transports, r.Transport)
	}
	assert.Equal(t, []string{"native", "amqp", "memory"}, transports)

	u = u.at(account.url(broker.AMQPURL()))
	u.StderrIsTerminal, u.CanRedraw = true, true
	long := u.start("bench", "--count", "1000000")
	long.stderr.await(t, "published")
	long.interrupt()
	long.ends(exitInterrupted)
	account.assertNoQueues()
}
