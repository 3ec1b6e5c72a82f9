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

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/transport"
)

// URLVariable is the default of --management-url.
const URLVariable = "RUNNEL_MANAGEMENT_URL"

const maxAnswerBytes = 1 << 20

// ErrNotFound is a path that names nothing.
var ErrNotFound = errors.New("not found")

// Client keeps the login apart from the URL, which errors quote.
type Client struct {
	root  string
	login *url.Userinfo
	http  http.Client
}

// Flag adds --management-url to a command. The result gives the client, or nil if there is no URL.
func Flag(cmd *cobra.Command) func() (*Client, error) {
	given := cmd.Flags().String("management-url", "", "`URL` of the management API, with its login (default $"+URLVariable+")")
	return func() (*Client, error) {
		if raw := cmp.Or(*given, os.Getenv(URLVariable)); raw != "" {
			return newClient(raw)
		}
		return nil, nil
	}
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
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c, nil
}

// String returns the URL without its login.
func (c *Client) String() string { return c.root }

// Request asks for /api/Kind/VirtualHost, or for /api/Kind/VirtualHost/Name.
type Request struct {
	Kind, VirtualHost, Name string
	Query                   url.Values
	// Tag is what the user needs for it.
	Tag string
}

// Get decodes the answer into result.
func (c *Client) Get(ctx context.Context, r Request, result any) error {
	address := c.root + "/api/" + r.Kind + "/" + url.PathEscape(r.VirtualHost)
	if r.Name != "" {
		address += "/" + url.PathEscape(r.Name)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.URL.RawQuery = r.Query.Encode()
	password, _ := c.login.Password()
	request.SetBasicAuth(c.login.Username(), password)
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; status {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%s refused the login; its user needs the tag %s and access to the vhost %q", c.root, r.Tag, r.VirtualHost)
	case http.StatusNotFound:
		return fmt.Errorf("%s of the vhost %q at %s: %w", r.Kind, r.VirtualHost, c.root, ErrNotFound)
	default:
		return fmt.Errorf("%s answered %d %s", c.root, status, http.StatusText(status))
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(result); err != nil {
		return fmt.Errorf("read the answer of %s: %w", c.root, err)
	}
	return nil
}
