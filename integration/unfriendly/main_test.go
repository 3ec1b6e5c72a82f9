// Package unfriendly_test runs the main jobs on a broker as a strict operator would
// set it up. Each must work, or fail promptly with the true cause and the same error
// on both transports.
package unfriendly_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/cli"
	"github.com/runnel/runnel/streams"
)

// The broker's limits, which hold for every test.
const (
	frameMax       = 32768 // on both protocols
	channelMax     = 32
	maxMessageSize = 24000
)

// patience bounds every wait. It is long because the machine may be busy.
const patience = 90 * time.Second

var broker *testbroker.Broker

func TestMain(m *testing.M) {
	// The tests mostly wait for the broker, so more can run than there are cores.
	err := flag.Set("test.parallel", "8")
	if err == nil {
		broker, err = testbroker.Start(context.Background(), testbroker.Options{Management: true, Config: fmt.Sprintf(
			"frame_max = %d\nstream.frame_max = %[1]d\nchannel_max = %d\nmax_message_size = %d\n", frameMax, channelMax, maxMessageSize)})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := broker.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// protocol is named as its transport is.
type protocol string

const (
	native protocol = "native"
	amqp   protocol = "amqp"
)

// vhost is a virtual host and its only user, who has the same name. Both belong to
// one test, which reaches them over one protocol.
type vhost struct {
	t        *testing.T
	protocol protocol
	name     string
}

// onBoth runs a test on each protocol, in a new virtual host, beside the other tests.
func onBoth(t *testing.T, test func(t *testing.T, v vhost)) {
	t.Parallel()
	for _, p := range []protocol{native, amqp} {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			test(t, newVhost(t, p))
		})
	}
}

func newVhost(t *testing.T, p protocol) vhost {
	return newVhostNamed(t, p, strings.ToLower(rand.Text()[:8]))
}

func newVhostNamed(t *testing.T, p protocol, name string) vhost {
	t.Helper()
	v := vhost{t, p, name}
	v.put("vhosts/"+v.path(), map[string]any{})
	v.put("users/"+v.path(), map[string]any{"password": "secret", "tags": "monitoring,policymaker"})
	for _, user := range []string{v.path(), "guest"} {
		v.put("permissions/"+v.path()+"/"+user, map[string]any{"configure": ".*", "read": ".*", "write": ".*"})
	}
	return v
}

func (v vhost) path() string { return url.PathEscape(v.name) }

// over is the same virtual host over a protocol.
func (v vhost) over(p protocol) vhost { v.protocol = p; return v }

func (v vhost) url() string {
	scheme, address := "rabbitmq-stream", broker.Nodes[0].NativeAddr
	if v.protocol == amqp {
		scheme, address = "amqp", broker.Nodes[0].AMQPAddr
	}
	return fmt.Sprintf("%s://%s@%s/%s", scheme, url.UserPassword(v.name, "secret"), address, v.path())
}

// manage calls the management API as an administrator, and decodes its answer into
// result unless that is nil. The path follows "/api/".
func (v vhost) manage(method, path string, body, result any) {
	v.t.Helper()
	encoded, err := json.Marshal(body)
	require.NoError(v.t, err)
	request, err := http.NewRequestWithContext(bounded(v.t), method, broker.ManagementURL()+"/api/"+path, bytes.NewReader(encoded))
	require.NoError(v.t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	require.NoError(v.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	require.Less(v.t, response.StatusCode, 300, "%s %s: %s", method, path, answer)
	if result != nil {
		require.NoError(v.t, json.Unmarshal(answer, result))
	}
}

func (v vhost) put(path string, body any) {
	v.t.Helper()
	v.manage(http.MethodPut, path, body, nil)
}

// setPolicy applies a definition to every queue and stream whose name matches.
func (v vhost) setPolicy(name, pattern string, definition map[string]any) {
	v.t.Helper()
	v.put("policies/"+v.path()+"/"+name, map[string]any{"pattern": pattern, "definition": definition, "apply-to": "queues"})
}

// setLimit sets "max-queues" or "max-connections" for the virtual host.
func (v vhost) setLimit(name string, value int) {
	v.t.Helper()
	v.put("vhost-limits/"+v.path()+"/"+name, map[string]any{"value": value})
}

// setUserLimit sets "max-connections" or "max-channels" for the user.
func (v vhost) setUserLimit(name string, value int) {
	v.t.Helper()
	v.put("user-limits/"+v.path()+"/"+name, map[string]any{"value": value})
}

func (v vhost) tryDial(options ...streams.Option) (*streams.Client, error) {
	defaults := []streams.Option{
		streams.WithLogger(slog.New(slog.DiscardHandler)), streams.WithDialTimeout(patience / 2), streams.WithCloseTimeout(patience),
		streams.WithQuietPeriod(testbroker.QuietPeriod),
	}
	client, err := streams.Dial(bounded(v.t), v.url(), append(defaults, options...)...)
	if err == nil {
		v.t.Cleanup(func() { client.Close() })
	}
	return client, err
}

func (v vhost) dial(options ...streams.Option) *streams.Client {
	v.t.Helper()
	client, err := v.tryDial(options...)
	require.NoError(v.t, err)
	return client
}

// outcome is how a command ended.
type outcome struct {
	code           int
	stdout, stderr string
}

// command runs the command line to its end.
func (v vhost) command(stdin string, args ...string) outcome {
	var stdout, stderr logBuffer
	code := cli.Run(bounded(v.t), args, cli.Process{Stdin: strings.NewReader(stdin), Stdout: &stdout, Stderr: &stderr, EnvironmentURL: v.url()})
	return outcome{code, stdout.String(), stderr.String()}
}

// bounded returns the context for one step of a test.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 20*time.Millisecond, what)
}

// numbers returns first to last as text.
func numbers(first, last int) []string {
	var all []string
	for n := first; n <= last; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return all
}

// numbered returns messages whose bodies and keys are numbers(first, last).
func numbered(first, last int) []streams.Message {
	var messages []streams.Message
	for _, body := range numbers(first, last) {
		messages = append(messages, streams.Message{Body: []byte(body), Key: body})
	}
	return messages
}

// sequenced is numbered for a named producer.
func sequenced(first, last int) []streams.Message {
	messages := numbered(first, last)
	for i := range messages {
		messages[i].Sequence = uint64(first + i)
	}
	return messages
}

func bodies(messages []streams.Message) []string {
	var all []string
	for _, m := range messages {
		all = append(all, string(m.Body))
	}
	return all
}

func tryPublish(ctx context.Context, client *streams.Client, stream string, config streams.ProducerConfig, messages ...streams.Message) error {
	producer, err := client.NewProducer(ctx, stream, config)
	if err != nil {
		return err
	}
	return errors.Join(producer.Publish(ctx, messages...), producer.Close())
}

// everything reads what a stream holds now. With a name, it reads what that reader
// has not handled yet.
func everything(name string) streams.ReaderConfig {
	return streams.ReaderConfig{Name: name, From: streams.First(), Until: streams.End()}
}

// tryRead returns what a reader delivers, and the error that ended it.
func tryRead(ctx context.Context, client *streams.Client, stream string, config streams.ReaderConfig) ([]streams.Message, error) {
	reader, err := client.NewReader(ctx, stream, config)
	if err != nil {
		return nil, err
	}
	var messages []streams.Message
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			reader.Close()
			return messages, err
		}
		messages = append(messages, *m)
	}
	return messages, reader.Close()
}

// logBuffer is an output that a test can read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// option sends a client's log here, at every level.
func (l *logBuffer) option() streams.Option {
	return streams.WithLogger(slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug})))
}
