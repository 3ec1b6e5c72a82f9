// Package management reads RabbitMQ's HTTP API, for the commands that take --management-url.
package management

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/transport"
)

// URLVariable is the default of --management-url.
const URLVariable = "RUNNEL_MANAGEMENT_URL"

const (
	flagName = "management-url"
	// maxAnswerBytes has room for the list of a few hundred thousand queues.
	maxAnswerBytes = 256 << 20
	answerTimeout  = time.Minute
)

var (
	// ErrNotFound is a path that names nothing.
	ErrNotFound = errors.New("not found")
	// ErrRefused is a login, or a user who may not do what was asked.
	ErrRefused = errors.New("refused the login")
	// ErrNoAnswer is an API that cannot be reached.
	ErrNoAnswer = errors.New("the management API does not answer")

	errBadRequest = errors.New("400 Bad Request")
)

// Client keeps the login apart from the URL, which errors quote.
type Client struct {
	root  string
	login *url.Userinfo
	http  http.Client
}

// Flag adds --management-url to a command. The result gives the client, or nil if there is no URL.
func Flag(cmd *cobra.Command) func() (*Client, error) {
	cmd.Flags().String(flagName, "", "`URL` of the management API, with its login (default $"+URLVariable+")")
	return func() (*Client, error) { return Of(cmd) }
}

// Of returns the client for a command, which need not have the flag, or nil if there is no URL.
func Of(cmd *cobra.Command) (*Client, error) {
	given, _ := cmd.Flags().GetString(flagName)
	if raw := cmp.Or(given, os.Getenv(URLVariable)); raw != "" {
		return newClient(raw)
	}
	return nil, nil
}

func newClient(raw string) (*Client, error) {
	// In a malformed URL any part may be the password, so none is quoted.
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		strings.ContainsAny(raw, "?#") || strings.Contains(u.Path, "@") {
		return nil, fmt.Errorf("%w: the management URL must be http(s)://user:password@host:port, with special characters percent-encoded",
			transport.ErrInvalidConfig)
	}
	c := &Client{login: cmp.Or(u.User, url.UserPassword("guest", "guest"))}
	u.User = nil
	c.root = strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/api")
	c.http.Timeout = answerTimeout
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c, nil
}

// String returns the URL without its login.
func (c *Client) String() string { return c.root }

// Request asks for /api/Kind/VirtualHost, followed by /Name and /Part if those are set.
type Request struct {
	Kind, VirtualHost, Name, Part string
	Query                         url.Values
	// Tag is what the user needs for it.
	Tag string
}

// Get decodes the answer into result.
func (c *Client) Get(ctx context.Context, r Request, result any) error {
	response, err := c.send(ctx, http.MethodGet, r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(result); err != nil {
		return fmt.Errorf("read the answer of %s: %w", c.root, err)
	}
	return nil
}

// send returns only an answer that is a success.
func (c *Client) send(ctx context.Context, method string, r Request) (*http.Response, error) {
	address := c.root + "/api/" + r.Kind
	for _, segment := range []string{r.VirtualHost, r.Name, r.Part} {
		if segment == "." || segment == ".." { // the server resolves these, however they are escaped
			return nil, fmt.Errorf("the management API has no path for the name %q: %w", segment, ErrNotFound)
		}
		if segment != "" {
			address += "/" + url.PathEscape(segment)
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = r.Query.Encode()
	password, _ := c.login.Password()
	request.SetBasicAuth(c.login.Username(), password)
	response, err := c.http.Do(request)
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", ErrNoAnswer, err)
	}
	if err != nil {
		return nil, err
	}
	switch status := response.StatusCode; status {
	case http.StatusOK, http.StatusNoContent:
		return response, nil
	case http.StatusUnauthorized, http.StatusForbidden:
		err = fmt.Errorf("%s %w; its user needs the tag %s and access to the vhost %q", c.root, ErrRefused, r.Tag, r.VirtualHost)
	case http.StatusNotFound:
		err = fmt.Errorf("%s of the vhost %q at %s: %w", r.Kind, r.VirtualHost, c.root, ErrNotFound)
	case http.StatusBadRequest:
		err = fmt.Errorf("%s answered %w", c.root, errBadRequest)
	default:
		err = fmt.Errorf("%s answered %d %s", c.root, status, http.StatusText(status))
	}
	response.Body.Close()
	return nil, err
}
