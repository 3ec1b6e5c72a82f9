package streams

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// The go doc command does not follow an alias, so its comment must list the fields.
func TestTheCommentOfEachAliasListsItsFields(t *testing.T) {
	for file, aliases := range map[string][]any{"message.go": {Message{}, MessageError{}}, "options.go": {Credentials{}}} {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, alias := range aliases {
			kind := reflect.TypeOf(alias)
			comment := regexp.MustCompile(`(?m)(^//.*\n)+type ` + kind.Name() + ` =`).FindString(string(source))
			for field := range kind.Fields() {
				assert.Contains(t, comment, "//\t"+field.Name+" ", kind.Name())
			}
		}
	}
}

type logBuffer struct {
	mu    sync.Mutex
	lines []byte
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line...)
	return len(line), nil
}

// String returns what was logged since the last call.
func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := string(l.lines)
	l.lines = nil
	return lines
}

func loggingClient(t *testing.T, backend transport.Transport) (*Client, *logBuffer) {
	log := new(logBuffer)
	client := New(backend, WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	t.Cleanup(func() { _ = client.Close() })
	require.NoError(t, client.Declare(t.Context(), "s", StreamConfig{}))
	return client, log
}

func TestUntilWithoutFromWarnsWhenItReadsNothing(t *testing.T) {
	client, log := loggingClient(t, memory.New())
	require.NoError(t, publishNamed(t, client, 1, 2).Close())
	for i, c := range []struct {
		config ReaderConfig
		warns  bool
	}{
		{ReaderConfig{Until: End()}, true},
		{ReaderConfig{Until: Offset(0)}, true},
		{ReaderConfig{Until: End(), Name: "r"}, true},
		{ReaderConfig{Until: End(), Name: "r"}, false}, // it has a checkpoint now
		{ReaderConfig{Until: Offset(9)}, false},
		{ReaderConfig{From: First(), Until: End()}, false},
		{ReaderConfig{}, false},
	} {
		reader, err := client.NewReader(t.Context(), "s", c.config)
		require.NoError(t, err)
		require.NoError(t, reader.Close())
		assert.Equal(t, c.config.Name == "", reader.Stats(t.Context()).Partitions[0].Active, "without a checkpoint, the last position stays")
		assert.Equal(t, c.warns, strings.Contains(log.String(), "streams.First()"), i)
	}
}

func TestHooksAddUp(t *testing.T) {
	type key struct{}
	calls := make(chan string, 100)
	noting := func(who string) Option {
		note := func(what string) { calls <- what + " " + who }
		return WithHooks(Hooks{
			Send: func(context.Context, Sending) (map[string]string, func(error)) {
				return map[string]string{who: "", "both": who}, func(error) { note("sent") }
			},
			Published: func(Sending) { note("published") },
			Settled:   func(Result) { note("settled") },
			Handle: func(ctx context.Context, _ Handling) (context.Context, func(error)) {
				return context.WithValue(ctx, key{}, fmt.Sprint(ctx.Value(key{}), " ", who)), func(error) { note("done") }
			},
			Handled:      func(Tally) { note("handled") },
			ReaderOpened: func(*Reader) func() { return func() { note("closed") } },
			Reconnected:  func(Reconnect) { note("reconnected") },
		})
	}
	backend := memory.New()
	client := quietClient(t, backend, noting("a"), WithHooks(Hooks{}), noting("b"))
	require.NoError(t, publishNamed(t, client, 1).Close())
	reader, err := client.NewReader(t.Context(), "s", ReaderConfig{From: First(), Until: End()})
	require.NoError(t, err)
	backend.Cut()
	require.NoError(t, reader.Run(t.Context(), func(ctx context.Context, m *Message) error {
		assert.Equal(t, "<nil> a b", ctx.Value(key{}))
		assert.Equal(t, map[string]any{"a": "", "b": "", "both": "a"}, m.Headers)
		return nil
	}))
	require.NoError(t, reader.Close())
	close(calls)
	var got []string
	for call := range calls {
		got = append(got, call)
	}
	assert.Equal(t, "published a, published b, settled a, settled b, sent b, sent a, reconnected a, reconnected b, "+
		"done b, done a, handled a, handled b, closed b, closed a", strings.Join(got, ", "))
	assert.Zero(t, Hooks{}.then(Hooks{}), "hooks that are off stay off")
}

type (
	opaque  struct{ transport.Transport }
	wrapper struct{ transport.Transport }
)

func (w wrapper) Unwrap() transport.Transport { return w.Transport }

func TestAWrapperKeepsTheOptionalInterfacesOrIsWarned(t *testing.T) {
	for backend, keeps := range map[transport.Transport]bool{wrapper{wrapper{memory.New()}}: true, opaque{memory.New()}: false} {
		client, log := loggingClient(t, backend)
		assert.Equal(t, !keeps, strings.Contains(log.String(), "Unwrap"))
		_, err := client.NewReader(t.Context(), "s", ReaderConfig{Name: "g", SingleActive: true})
		assert.Equal(t, keeps, err == nil, err)
		_, err = offsets.NewServer(backend)
		assert.Equal(t, keeps, err == nil, err)
	}
}

type auditedStore struct {
	*offsets.Stream
	saves atomic.Int32
}

func (s *auditedStore) Save(ctx context.Context, key offsets.Key, checkpoint offsets.Checkpoint) error {
	s.saves.Add(1)
	return s.Stream.Save(ctx, key, checkpoint)
}

func TestAStoreThatEmbedsTheDefaultKeepsItsOwnSave(t *testing.T) {
	client := quietClient(t, memory.New())
	store := &auditedStore{Stream: offsets.NewStream(client.Transport())}
	_, err := client.NewReader(t.Context(), "s", ReaderConfig{Name: "r", Store: store})
	require.NoError(t, err)
	assert.EqualValues(t, 1, store.saves.Load())
}
