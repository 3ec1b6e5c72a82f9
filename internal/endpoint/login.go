package endpoint

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// Credentials returns the login for a new connection.
func (e Endpoint) Credentials(ctx context.Context) (transport.Credentials, error) {
	if e.Options.Credentials == nil {
		return e.login, nil
	}
	login, err := e.Options.Credentials(ctx)
	if err != nil {
		return login, fmt.Errorf("%w: the credentials callback failed: %w", transport.ErrUnavailable, err)
	}
	return login, nil
}

// LacksCertificate reports that the login is by a client certificate, and that none
// would be sent.
func (e Endpoint) LacksCertificate() bool {
	config := e.Options.TLS
	configured := config != nil && (len(config.Certificates) > 0 || config.GetClientCertificate != nil)
	return e.Mechanism == "EXTERNAL" && (!e.Secure || !configured && e.query.Get("certfile") == "")
}

// LoginError says that the broker refused login.
func (e Endpoint) LoginError(login transport.Credentials) error {
	reason := fmt.Sprintf("wrong password or expired token for user %q", login.Username)
	switch {
	case e.LacksCertificate() && !e.Secure:
		reason = "EXTERNAL needs a client certificate, which takes a TLS scheme"
	case e.LacksCertificate():
		reason = "EXTERNAL needs a client certificate, and none is given"
	case e.Mechanism == "EXTERNAL":
		reason = "the client certificate names no user, or the broker does not offer EXTERNAL"
	case !login.Expires.IsZero() && login.Expires.Before(time.Now()):
		reason = "the token expired at " + login.Expires.UTC().Format(time.RFC3339)
	}
	return fmt.Errorf("%w at %s: %s", transport.ErrAuthentication, e.Address(), reason)
}

// MechanismError says that the broker does not offer the mechanism. It offers EXTERNAL
// only over TLS.
func (e Endpoint) MechanismError() error {
	if e.LacksCertificate() {
		return e.LoginError(transport.Credentials{})
	}
	return fmt.Errorf("%w at %s: the broker does not offer %s", transport.ErrAuthentication, e.Address(), e.Mechanism)
}

// ErrLongLogin is the likely cause of a hang-up.
var ErrLongLogin = errors.New("the broker hangs up on a login that is larger than its initial_frame_max")

// longLogin leaves room for the rest of a frame of 4,096 bytes, the limit before
// RabbitMQ 4.1.
const longLogin = 3500

// BlameLength adds ErrLongLogin to a handshake that broke off, if that may be why.
func BlameLength(err error, login transport.Credentials) error {
	size := len(login.Username) + len(login.Password)
	if size < longLogin || !errors.Is(err, transport.ErrUnreachable) {
		return err
	}
	return fmt.Errorf("%w; %w, and this one has %d bytes", err, ErrLongLogin, size)
}

// Renew keeps an expiring login alive until ctx ends, by passing fresh
// credentials to update, whose context ends when the old ones expire. It asks when half
// the remaining time has gone, which leaves room to ask again after a failure or a
// cached answer.
func (e Endpoint) Renew(ctx context.Context, login transport.Credentials, update func(context.Context, transport.Credentials) error) {
	const (
		minRenewInterval = 250 * time.Millisecond // keeps an expired login from spinning
		minUpdateTime    = time.Second            // gives a late update its chance
	)
	for failing := false; !login.Expires.IsZero() && wake.Sleep(ctx, max(time.Until(login.Expires)/2, minRenewInterval)) == nil; {
		fresh, err := e.Credentials(ctx)
		if err == nil && fresh.Password != login.Password {
			valid, cancel := context.WithTimeout(ctx, max(time.Until(login.Expires), minUpdateTime))
			err = update(valid, fresh)
			cancel()
		}
		if err == nil {
			login = fresh
		} else if ctx.Err() == nil && !failing {
			e.Options.Logger.Warn("runnel: cannot renew the login for now", "address", e.Address(), "error", err)
		}
		failing = err != nil
	}
}
