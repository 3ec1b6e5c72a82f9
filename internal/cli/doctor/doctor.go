// Package doctor finds the first thing that keeps a URL from working. It contacts
// only the URL's address, the one that the broker advertises, and a management API
// that it is given.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// Status is how a step went.
type Status string

// A step that failed is the last of its report.
const (
	OK      Status = "ok"
	Skipped Status = "skipped"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Step is one check.
type Step struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Report is what was found out about one URL.
type Report struct {
	// URL has no login, and is empty if it could not be parsed.
	URL   string `json:"url"`
	OK    bool   `json:"ok"`
	Steps []Step `json:"steps"`
}

// Examiner checks URLs.
type Examiner struct {
	Dial func(ctx context.Context, url string) (*streams.Client, error)
	// Stream, if set, is where permissions are tried, without writing.
	Stream string
	// Management, if set, is asked for the policies.
	Management *management.Client
}

// Examine returns a report, and the cause of its failed step if it has one.
func (x Examiner) Examine(ctx context.Context, url string) (Report, error) {
	diagnosis := &diagnosis{Examiner: x, url: url}
	err := diagnosis.run(ctx)
	diagnosis.report.OK = err == nil
	return diagnosis.report, err
}

// diagnosis is the work on one URL.
type diagnosis struct {
	Examiner
	url      string
	endpoint endpoint.Endpoint
	user     string
	report   Report
}

func (e *diagnosis) note(name string, status Status, detail, remedy string) {
	e.report.Steps = append(e.report.Steps, Step{name, status, detail, remedy})
}

func (e *diagnosis) pass(name, detail string) { e.note(name, OK, detail, "") }

func (e *diagnosis) fail(name string, err error, remedy string) error {
	e.note(name, Failed, err.Error(), remedy)
	return err
}

func (e *diagnosis) run(ctx context.Context) (err error) {
	if e.endpoint, err = endpoint.Parse(e.url, transport.Options{}); err != nil {
		return e.fail("URL", err, "write it as rabbitmq-stream://USER:PASSWORD@HOST:5552/VHOST or amqp://USER:PASSWORD@HOST:5672/VHOST")
	}
	e.report.URL = e.endpoint.String()
	if e.endpoint.Protocol == endpoint.Memory {
		e.note("broker", Skipped, "mem:// has none, and its streams end with the command", "")
		return nil
	}
	login, err := e.endpoint.Credentials(ctx)
	if err != nil {
		return e.fail("login", err, "")
	}
	e.user = login.Username

	if err := e.checkName(ctx); err != nil {
		return err
	}
	if err := e.checkPort(ctx); err != nil {
		return err
	}
	client, err := e.connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	e.checkAdvertised(ctx, client)
	e.checkPolicies(ctx)
	return e.checkPermissions(ctx, client)
}

// limited bounds a step on the network as a dial would be.
func (e *diagnosis) limited(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, e.endpoint.Options.DialTimeout)
}

// connect makes one connection, and tells from its error how far it came.
func (e *diagnosis) connect(ctx context.Context) (*streams.Client, error) {
	secured, err := e.handshake(ctx)
	if err != nil {
		return nil, e.fail("TLS", err, e.tlsRemedy(err))
	}
	client, err := e.Dial(ctx, e.url)
	switch {
	case errors.Is(err, streams.ErrTLS): // a refused client certificate shows only now
		return nil, e.fail("TLS", err, e.tlsRemedy(err))
	case e.endpoint.Secure:
		e.pass("TLS", secured)
	default:
		e.note("TLS", Skipped, "the scheme is plain text", "")
	}

	step, protocol := "stream plugin", "the stream protocol"
	if e.endpoint.Protocol == endpoint.AMQP {
		step, protocol = "protocol", "AMQP 0-9-1"
	}
	refusedLogin := errors.Is(err, streams.ErrAuthentication) || errors.Is(err, endpoint.ErrLongLogin)
	refusedHost := errors.Is(err, streams.ErrVirtualHost) || errors.Is(err, streams.ErrConnectionLimit)
	if err != nil && !refusedLogin && !refusedHost {
		return nil, e.fail(step, err, e.protocolRemedy(err))
	}
	e.pass(step, "the port speaks "+protocol)
	if refusedLogin {
		return nil, e.fail("login", err, e.loginRemedy(err))
	}
	if e.endpoint.Mechanism == "EXTERNAL" {
		e.user = "USER"
		e.pass("login", "by the client certificate")
	} else {
		e.pass("login", fmt.Sprintf("as %q", e.user))
	}
	if refusedHost {
		return nil, e.fail("vhost", err, e.vhostRemedy(err))
	}
	e.pass("vhost", fmt.Sprintf("%q is open", e.endpoint.VirtualHost))
	return client, nil
}

func round(d time.Duration) time.Duration { return d.Round(100 * time.Microsecond) }
