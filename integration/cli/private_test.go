package cli_test

import (
	"encoding/json"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/cli/doctor"
)

func TestOnABrokerOfItsOwn(t *testing.T) {
	t.Parallel()
	// The broker listens on 127.0.0.1 only.
	own := testbroker.New(t, testbroker.Options{TLS: true, AdvertisedHost: "127.0.0.2"})
	t.Run("doctor over TLS", func(t *testing.T) { checkDoctorOverTLS(t, own) })
	t.Run("doctor warns of the advertised address", func(t *testing.T) {
		step := user{t: t, url: own.NativeURL()}.passedSteps()["advertised address"]
		assert.Equal(t, doctor.Warning, step.Status)
		assert.Contains(t, step.Detail, "127.0.0.2")
		assert.Contains(t, step.Remedy, "stream.advertised_host")
	})
	t.Run("watch and follow outlast a restart", func(t *testing.T) { checkRestart(t, own) })
}

// passedSteps runs doctor, which must succeed, and returns its steps by name.
func (u user) passedSteps() map[string]doctor.Step {
	u.t.Helper()
	var report doctor.Report
	require.NoError(u.t, json.Unmarshal([]byte(u.ok("doctor", "--format", "json")), &report))
	steps := map[string]doctor.Step{}
	for _, step := range report.Steps {
		steps[step.Name] = step
	}
	return steps
}

func checkDoctorOverTLS(t *testing.T, own *testbroker.Broker) {
	node, certs := own.Nodes[0], own.Certs
	for _, address := range []string{"rabbitmq-stream+tls://" + node.NativeTLSAddr, "amqps://" + node.AMQPTLSAddr} {
		trusting := user{t: t, url: address + "?cacertfile=" + url.QueryEscape(certs.CA)}
		steps := trusting.passedSteps()
		assert.Regexp(t, `^TLS 1\.[23]; the certificate is valid until`, steps["TLS"].Detail)
		assert.Equal(t, doctor.OK, steps["permissions"].Status)

		external := trusting.at(trusting.url + "&auth_mechanism=external")
		refusal := external.lastStep(exitRefused)
		assert.Equal(t, "login", refusal.Name)
		assert.Contains(t, refusal.Remedy, "certfile=PATH")

		files := url.Values{"certfile": {certs.ClientCert}, "keyfile": {certs.ClientKey}}
		assert.Equal(t, "by the client certificate", external.at(external.url + "&" + files.Encode()).passedSteps()["login"].Detail)
	}
}

func checkRestart(t *testing.T, own *testbroker.Broker) {
	u := user{t: t, url: own.NativeURL()}
	stream := u.streamOf(numbers(1, 3))
	var watches, follows []*job
	for _, u := range []user{u, u.at(own.AMQPURL())} {
		watches = append(watches, u.start("lag", stream, "absent", "--watch", "--interval", "100ms", "--format", "json"))
		follows = append(follows, u.start("read", stream, "--follow"))
	}
	awaitAll := func(jobs []*job, want string) {
		for _, j := range jobs {
			j.stdout.await(t, want)
		}
	}
	awaitAll(watches, `"lag":3`)
	awaitAll(follows, numbers(1, 3))

	require.NoError(t, own.Nodes[0].Restart(t.Context()))
	u.typing(numbers(4, 5)).ok("publish", stream)

	awaitAll(watches, `"lag":5`)
	awaitAll(follows, numbers(1, 5))
	for _, j := range append(watches, follows...) {
		j.interrupt()
		j.ends(exitOK)
	}
}
