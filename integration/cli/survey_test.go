package cli_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/streams"
)

// managed adds the management API's URL to a command line.
func managed(args ...string) []string {
	return append(args, "--management-url", broker.ManagementURL())
}

var ageInReport = regexp.MustCompile(`(?m),"lag_seconds":\d+| +(AGE|(\d+[Dhms])+)$`)

func withoutAge(report string) string { return ageInReport.ReplaceAllString(report, "") }

// lagInOffsets runs lag, and leaves out what depends on the clock.
func (u user) lagInOffsets(args ...string) string {
	u.t.Helper()
	return withoutAge(u.ok(append([]string{"lag"}, args...)...))
}

func decodeLines[T any](t *testing.T, output string) (all []T) {
	t.Helper()
	for line := range strings.Lines(output) {
		var one T
		require.NoError(t, json.Unmarshal([]byte(line), &one), line)
		all = append(all, one)
	}
	return all
}

// unknownBroker fills a virtual host as several teams would.
func (u user) unknownBroker() user {
	u, vhost := u.alone()
	manage(u.t, http.MethodPut, "policies/"+vhost+"/short", `{"pattern":"^(events|geo-east)$","apply-to":"streams","definition":{"max-age":"2D"}}`)
	manage(u.t, http.MethodPut, "queues/"+vhost+"/jobs", `{"durable":true}`)
	u.ok("declare", "events", "--max-age", "7D", "--max-bytes", "5GB", "--segment-bytes", "100MB")
	manage(u.t, http.MethodPost, "bindings/"+vhost+"/e/amq.topic/q/events", `{"routing_key":"#"}`)
	u.ok("declare", "geo", "--max-age", "90m", "--binding-keys", "west,east")
	u.ok("declare", "orders", "--max-bytes", "1GB", "--partitions", "2")
	u.typing(numbers(0, 9)).ok("publish", "events", "--name", "importer")
	u.typing(numbers(0, 2)).ok("publish", "geo-east")
	u.ok("offsets", "set", "events", "billing", "4")
	u.ok("offsets", "set", "geo-east", "shipping", "1")
	native, err := url.Parse(broker.NativeURL())
	require.NoError(u.t, err)
	u.at(native.JoinPath(vhost).String()).ok("offsets", "set", "events", "java", "7", "--store", "server")
	return u
}

func TestSurveyingABroker(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u = u.unknownBroker()
		checkLagFindsReaders(t, u)
		checkCompletion(t, u)
		checkList(t, u)
		checkInfoShowsRetention(t, u) // which RabbitMQ 3.13 tells only with the counts that list has awaited
	})
}

func checkList(t *testing.T, u user) {
	type listed struct {
		Stream             string
		Offsets, Segments  *uint64
		Readers, Producers []string
		Partitions         []struct {
			Keys []string `json:"binding_keys"`
		}
	}
	// The broker collects the two counts separately.
	counted := func(s listed, offsets uint64) bool {
		return s.Segments != nil && s.Offsets != nil && *s.Offsets >= offsets
	}
	var all []listed
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		all = decodeLines[listed](t, u.ok(managed("list", "--format", "json")...))
		require.Len(t, all, 3)
		if counted(all[0], 10) && counted(all[1], 3) && counted(all[2], 0) {
			break
		}
		require.True(t, time.Now().Before(deadline), "the broker never counted the messages")
	}
	assert.Equal(t, []string{"east"}, all[1].Partitions[1].Keys)
	assert.Equal(t, []string{}, all[2].Readers)
	assert.Regexp(t, `^STREAM +PARTITIONS +RETENTION +OFFSETS +SIZE +READERS +PRODUCERS
events +- +2D or 5.0 GB \(policy short\) +1\d +< 100.0 MB +billing,java +importer
geo +2 +varies +[34] +< 1.0 GB +shipping +-
orders +2 +1.0 GB +0 +< 1.0 GB +- +-
$`, u.ok(managed("list")...))

	unreachable := u.at("amqp://" + closedAddress(t) + u.url[strings.LastIndex(u.url, "/"):])
	assert.Contains(t, unreachable.start(managed("list")...).ends(exitOK, "the broker cannot be asked").stdout.String(), "billing,java")
}

func checkLagFindsReaders(t *testing.T, u user) {
	const (
		heading = "READER STREAM FIRST LAST NEXT LAG "
		billing = "billing events 0 9 4 6 "
		java    = "java events 0 9 7 3 "
		geo     = "shipping geo-west - - - 0  shipping geo-east 0 2 1 2  shipping (total) 2"
	)
	for args, want := range map[string]string{"": billing + java + geo, "events": billing + java, "events java": java, "geo shipping": geo} {
		assert.Equal(t, strings.Fields(heading+want), strings.Fields(u.lagInOffsets(managed(strings.Fields(args)...)...)), args)
	}
	u.start(managed("lag", "orders")...).ends(exitOK, "found no named reader")
	u.start(managed("lag", "missing")...).ends(exitNotFound)
	u.start(managed("lag", "events", "--store", "file:x")...).ends(exitUsage, "name the stream and its readers")
}

func checkInfoShowsRetention(t *testing.T, u user) {
	assert.Regexp(t, `Retention: +2D or 5.0 GB \(policy short\)\nSegment size: +100.0 MB\n`, u.ok(managed("info", "events")...))
	assert.Contains(t, u.ok(managed("info", "events", "--format", "json")...),
		`"retention":{"max_age_seconds":172800,"max_bytes":5000000000,"segment_bytes":100000000,"policy":"short"}`)
	assert.Regexp(t, `geo-west +- +- +1h30m\ngeo-east +0 +2 +2D \(policy short\)\n`, u.ok(managed("info", "geo")...))
	assert.NotContains(t, u.ok("info", "events", "--format", "json"), "retention")
}

// withVariable runs the command as a process, with the management API's URL in its environment.
func (u user) withVariable(managementURL string, args ...string) (stdout, stderr string) {
	cmd := exec.CommandContext(u.t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asCommand+"=1", "RUNNEL_URL="+u.url, management.URLVariable+"="+managementURL)
	var notes strings.Builder
	cmd.Stderr = &notes
	output, err := cmd.Output()
	require.NoError(u.t, err, notes.String())
	return string(output), notes.String()
}

func checkCompletion(t *testing.T, u user) {
	const noFiles, files = ":4", ":0"
	for line, want := range map[string]string{
		"read g":              "geo geo-east geo-west " + noFiles,
		"offsets set e":       "events " + noFiles,
		"exporter events o":   "orders orders-0 orders-1 " + noFiles,
		"delete r":            noFiles,
		"info events e":       noFiles,
		"lag events billing ": "billing java " + noFiles,
		"publish events e":    files,
	} {
		stdout, _ := u.withVariable(broker.ManagementURL(), append([]string{"__complete"}, strings.Split(line, " ")...)...)
		assert.Equal(t, strings.Fields(want), strings.Fields(stdout), line)
	}
}

func TestWithoutTheManagementAPI(t *testing.T) {
	u := onNative(t)
	stream, closed := u.streamOf("1\n"), "http://guest:"+secret+"@"+closedAddress(t)
	for _, command := range [][]string{{"list"}, {"prune"}, {"lag"}, {"lag", stream}} {
		u.start(command...).ends(exitUsage, "--management-url")
		for address, code := range map[string]int{
			closed: exitUnreachable, changed(t, broker.ManagementURL(), url.UserPassword("guest", secret), ""): exitRefused,
		} {
			assert.NotContains(t, u.start(append(command, "--management-url", address)...).ends(code).stderr.String(), secret)
		}
	}
	// Scripts that set the variable for the exporter do not come to depend on the API.
	for _, command := range [][]string{{"info", stream}, {"lag", stream, "r"}} {
		stdout, stderr := u.withVariable(closed, command...)
		assert.Contains(t, stdout, stream)
		assert.Contains(t, stderr, "going on without")
	}
	stdout, _ := u.withVariable(closed, "__complete", "read", "")
	assert.Equal(t, ":4\n", stdout)
}

type lagLine struct {
	Lag       uint64
	Seconds   *int64 `json:"lag_seconds"`
	Overtaken bool
}

func (u user) lagOf(stream, reader string) lagLine {
	u.t.Helper()
	lines := decodeLines[lagLine](u.t, u.ok("lag", stream, reader, "--format", "json"))
	require.Len(u.t, lines, 1)
	require.NotNil(u.t, lines[0].Seconds)
	return lines[0]
}

func TestLagIsTheAgeOfTheOldestUnhandledMessage(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		// Each message fills a segment, so there are gaps between them.
		stream, native := u.stream("--segment-bytes", "1kB"), u.at(broker.NativeURL())
		for i := range 3 {
			time.Sleep(time.Duration(min(i, 1)) * 2 * time.Second)
			native.typing(strings.Repeat("x", 2000)).ok("publish", stream, "--name", fmt.Sprint("p", i))
		}
		reader, err := native.client().NewReader(t.Context(), stream, streams.ReaderConfig{From: streams.First(), Until: streams.End(), StoredAt: true})
		require.NoError(t, err)
		defer reader.Close()
		next, seen := uint64(0), 0
		for m, err := range reader.Messages(t.Context()) {
			require.NoError(t, err)
			u.ok("offsets", "set", stream, "r", fmt.Sprint(next))
			before := time.Now().Unix()
			age := *u.lagOf(stream, "r").Seconds
			assert.GreaterOrEqual(t, age, before-m.StoredAt().Unix())
			assert.LessOrEqual(t, age, time.Now().Unix()-m.StoredAt().Unix())
			next, seen = m.Offset+1, seen+1
		}
		assert.Equal(t, 3, seen)
		u.ok("offsets", "set", stream, "r", "next")
		assert.Equal(t, lagLine{Seconds: new(int64)}, u.lagOf(stream, "r"))
	})
}

func TestLagFlagsAReaderThatRetentionHasOvertaken(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream("--max-bytes", "200kB", "--segment-bytes", "50kB")
		u.typing(numbers(0, 1)).ok("publish", stream)
		u.ok("read", stream, "--name", "r", "--count", "1")
		assert.False(t, u.lagOf(stream, "r").Overtaken)
		for range 8 {
			u.typing(strings.Repeat(strings.Repeat("x", 6000)+"\n", 10)).ok("publish", stream)
		}
		for deadline := time.Now().Add(patience); !u.lagOf(stream, "r").Overtaken; time.Sleep(100 * time.Millisecond) {
			require.True(t, time.Now().Before(deadline))
		}
		assert.Contains(t, u.start("lag", stream, "r").ends(exitOK, "retention has overtaken").stdout.String(), "(overtaken)")
		u.start("read", stream, "--name", "r").ends(exitConflict)
		assert.False(t, u.lagOf(stream, "new").Overtaken, "a reader that never ran has lost nothing")
	})
}

func TestAGapBeforeTheFirstMessageIsNoLoss(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		stream := u.stream()
		u.at(broker.NativeURL()).ok("offsets", "set", stream, "other", "5", "--store", "server")
		u.typing("1\n").ok("publish", stream)
		u.ok("offsets", "set", stream, "r", "0")
		assert.NotContains(t, u.ok("info", stream, "--format", "json"), `"first":0`)
		assert.False(t, u.lagOf(stream, "r").Overtaken)
	})
}
