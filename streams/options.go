package streams

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/transport"
)

// Option is a setting for Dial or New. Those that concern connections have no
// effect on New, whose transport is already made.
type Option func(*settings)

const (
	// defaultCloseTimeout fits in the 30 seconds that Kubernetes gives a process.
	defaultCloseTimeout = 10 * time.Second
	// cleanupTimeout is for the last writes that only spare someone else work.
	cleanupTimeout = 2 * time.Second
)

type settings struct {
	transport.Options
	closeTimeout time.Duration
	hooks        Hooks
	layouts      map[string]superstream.Layout
}

func newSettings(options []Option) settings {
	s := settings{layouts: map[string]superstream.Layout{}}
	for _, apply := range options {
		apply(&s)
	}
	s.Logger = cmp.Or(s.Logger, slog.Default())
	s.closeTimeout = cmp.Or(max(s.closeTimeout, 0), defaultCloseTimeout)
	return s
}

// WithLogger sends state changes to logger instead of slog.Default.
func WithLogger(logger *slog.Logger) Option { return func(s *settings) { s.Logger = logger } }

// WithHooks reports the work of producers and readers to hooks. Several of these
// add up: the hooks are called in the order given.
func WithHooks(hooks Hooks) Option { return func(s *settings) { s.hooks = s.hooks.then(hooks) } }

// WithCloseTimeout limits every Close. The default is 10 seconds.
func WithCloseTimeout(limit time.Duration) Option {
	return func(s *settings) { s.closeTimeout = limit }
}

// WithTLS configures the TLS schemes. By default the broker's certificate is
// verified against the system's roots. For a login by client certificate, add
// ?auth_mechanism=external to the URL.
func WithTLS(config *tls.Config) Option { return func(s *settings) { s.TLS = config } }

// Credentials are a login. Its fields are:
//
//	Username string
//	Password string    // for OAuth 2, the token
//	Expires  time.Time // if set, live connections renew the login before then
type Credentials = transport.Credentials

// WithCredentials takes the login from a callback instead of the URL. It is asked
// at each connect, possibly from several goroutines at once. If what it returns
// expires, it is asked again in time, and live connections are renewed.
func WithCredentials(get func(ctx context.Context) (Credentials, error)) Option {
	return func(s *settings) { s.Credentials = get }
}

// WithHeartbeat sets the heartbeat in whole seconds, 10 by default. A broker that
// is silent for twice as long is taken for dead.
func WithHeartbeat(interval time.Duration) Option {
	return func(s *settings) { s.Heartbeat = interval }
}

// WithDialTimeout limits connecting and logging in to each address. The default
// is 10 seconds.
func WithDialTimeout(limit time.Duration) Option { return func(s *settings) { s.DialTimeout = limit } }

// WithQuietPeriod sets how long AMQP 0-9-1 waits for a message before it
// concludes that there is none. The default is 300 milliseconds.
func WithQuietPeriod(period time.Duration) Option {
	return func(s *settings) { s.QuietPeriod = period }
}

// WithConnectionName labels the connections in the broker's management tools.
func WithConnectionName(name string) Option { return func(s *settings) { s.ConnectionName = name } }
