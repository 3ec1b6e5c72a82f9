// Package endpoint turns a broker URL into a socket and a login, the same way
// for every protocol. No error from it shows a password.
package endpoint

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/transport"
)

// Protocol is what a URL's scheme selects.
type Protocol string

// The protocols, named as their backends are.
const (
	Native Protocol = "native"
	AMQP   Protocol = "amqp"
	Memory Protocol = "memory"
)

// Endpoint is one parsed URL, with the options that apply to it and their
// defaults filled in.
type Endpoint struct {
	Protocol    Protocol
	Secure      bool
	Host        string
	Port        int
	VirtualHost string
	// Mechanism is the SASL mechanism: PLAIN or EXTERNAL.
	Mechanism string
	Options   transport.Options

	scheme string
	login  transport.Credentials
	query  url.Values
	host   *hostRecord
}

var nextURL = regexp.MustCompile(`,\s*[A-Za-z][A-Za-z0-9+.-]*://`)

// Split divides a comma-separated list of URLs. Only a comma before a scheme
// separates, so a password may hold one.
func Split(list string) []string {
	var urls []string
	start := 0
	for _, match := range nextURL.FindAllStringIndex(list, -1) {
		urls = append(urls, strings.TrimSpace(list[start:match[0]]))
		start = match[0] + 1
	}
	return append(urls, strings.TrimSpace(list[start:]))
}

// Parse reads one URL. Its errors never quote the URL, because in a malformed
// one any part may be the password.
func Parse(raw string, options transport.Options) (Endpoint, error) {
	const schemes = "use rabbitmq-stream://, rabbitmq-stream+tls://, amqp://, amqps:// or mem://"
	if !strings.Contains(raw, "://") {
		return Endpoint{}, invalid("it has no scheme; " + schemes)
	}
	u, err := url.Parse(raw)
	if err != nil || u.Opaque != "" || strings.Contains(u.Host, ",") || strings.Contains(raw, "#") || hasUnescapedLogin(u) {
		return Endpoint{}, invalid("want scheme://user:password@host:port/vhost, with special characters " +
			"percent-encoded and a scheme on each URL of a list")
	}
	e := Endpoint{scheme: u.Scheme, Host: cmp.Or(u.Hostname(), "localhost"), Mechanism: "PLAIN", Options: options, host: new(hostRecord)}
	switch u.Scheme {
	case "rabbitmq-stream":
		e.Protocol, e.Port = Native, 5552
	case "rabbitmq-stream+tls":
		e.Protocol, e.Port, e.Secure = Native, 5551, true
	case "amqp":
		e.Protocol, e.Port = AMQP, 5672
	case "amqps":
		e.Protocol, e.Port, e.Secure = AMQP, 5671, true
	case "mem":
		e.Protocol = Memory
	default:
		return Endpoint{}, invalid(fmt.Sprintf("unknown scheme %q; %s", u.Scheme, schemes))
	}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil || port == 0 {
			return Endpoint{}, invalid("the port is not between 1 and 65535")
		}
		e.Port = int(port)
	}
	e.VirtualHost = cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")
	e.login = transport.Credentials{Username: "guest", Password: "guest"}
	if u.User != nil {
		e.login.Username = u.User.Username()
		if password, set := u.User.Password(); set {
			e.login.Password = password
		}
	}
	if e.query, err = url.ParseQuery(u.RawQuery); err != nil {
		return Endpoint{}, invalid("the query is malformed")
	}
	if err := e.applyQuery(); err != nil {
		return Endpoint{}, err
	}
	e.applyDefaults()
	return e, nil
}

// hasUnescapedLogin spots a password with an unescaped "/" or "?", which ends the host
// early and leaves the "@" further on. Only a file's path may hold one.
func hasUnescapedLogin(u *url.URL) bool {
	for name, values := range u.Query() {
		if !strings.HasSuffix(name, "file") && strings.Contains(name+strings.Join(values, ""), "@") {
			return true
		}
	}
	return strings.Contains(u.EscapedPath(), "@")
}

// Downgrade returns an error if list[i] must never be dialled, because it is
// plain text and follows a TLS URL. Whoever can block a port could otherwise get
// the login in the clear.
func Downgrade(list []Endpoint, i int) error {
	if list[i].Secure || !slices.ContainsFunc(list[:i], func(e Endpoint) bool { return e.Secure }) {
		return nil
	}
	return fmt.Errorf("not trying %s: it would fall back from TLS to plain text", list[i])
}

// ParseSeeds reads a backend's first URL and the seeds in its options, which
// must all be for protocol. It leaves out each that would be a Downgrade.
func ParseSeeds(protocol Protocol, first string, options transport.Options) ([]Endpoint, error) {
	var endpoints []Endpoint
	for _, raw := range append([]string{first}, options.Seeds...) {
		e, err := Parse(raw, options)
		if err != nil {
			return nil, err
		}
		if e.Protocol != protocol {
			return nil, invalid(fmt.Sprintf("%s is not for the %s transport", e, protocol))
		}
		if len(endpoints) > 0 {
			e.host = endpoints[0].host
		}
		endpoints = append(endpoints, e)
		if err := Downgrade(endpoints, len(endpoints)-1); err != nil {
			e.Options.Logger.Warn("runnel: ignoring a seed", "error", err)
			endpoints = endpoints[:len(endpoints)-1]
		}
	}
	return endpoints, nil
}

func invalid(reason string) error {
	return fmt.Errorf("%w: %s", transport.ErrInvalidURL, reason)
}

// applyQuery reads the query names that amqp091-go uses.
func (e *Endpoint) applyQuery() error {
	for name := range e.query {
		value := e.query.Get(name)
		switch name {
		case "cacertfile", "certfile", "keyfile", "server_name_indication":
			if !e.Secure {
				return invalid(name + " needs a TLS scheme: rabbitmq-stream+tls:// or amqps://")
			}
		case "auth_mechanism":
			e.Mechanism = strings.ToUpper(value)
			if e.Mechanism != "PLAIN" && e.Mechanism != "EXTERNAL" {
				return invalid("auth_mechanism must be plain or external")
			}
		case "heartbeat", "connection_timeout", "channel_max":
			n, err := strconv.ParseUint(value, 10, 31)
			if err != nil {
				return invalid(name + " must be a whole number")
			}
			switch name {
			case "heartbeat":
				e.Options.Heartbeat = time.Duration(n) * time.Second
			case "connection_timeout":
				e.Options.DialTimeout = time.Duration(n) * time.Millisecond
			}
		default:
			return invalid(fmt.Sprintf("unknown query parameter %.32q", name))
		}
	}
	if e.query.Has("certfile") != e.query.Has("keyfile") {
		return invalid("certfile and keyfile go together")
	}
	return nil
}

// These are the defaults of transport.Options, which says what each is for.
const (
	defaultHeartbeat   = 10 * time.Second
	maxHeartbeat       = time.Hour // well within AMQP's 16 bits of seconds
	defaultDialTimeout = 10 * time.Second
	defaultQuietPeriod = 300 * time.Millisecond
)

func (e *Endpoint) applyDefaults() {
	o := &e.Options
	orDefault := func(d, fallback time.Duration) time.Duration { return cmp.Or(max(d, 0), fallback) }
	o.Heartbeat = min(max(orDefault(o.Heartbeat, defaultHeartbeat).Truncate(time.Second), time.Second), maxHeartbeat)
	o.DialTimeout = orDefault(o.DialTimeout, defaultDialTimeout)
	o.QuietPeriod = orDefault(o.QuietPeriod, defaultQuietPeriod)
	o.ConnectionName = cmp.Or(o.ConnectionName, "runnel")
	o.Logger = cmp.Or(o.Logger, slog.Default())
}

// Address returns host:port.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// String returns the URL without its login or query.
func (e Endpoint) String() string {
	if e.Protocol == Memory {
		return "mem://"
	}
	shown := e.scheme + "://" + e.Address() + "/"
	if e.VirtualHost != "/" {
		shown += url.PathEscape(e.VirtualHost)
	}
	return shown
}
