package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// errNoManagement is the result of a catalogSource that has no URL.
var errNoManagement = usagef("this needs the management API: give --management-url http://USER:PASSWORD@HOST:15672, or set %s",
	management.URLVariable)

// catalogSource lists the virtual host of the broker's URL, or fails with errNoManagement.
type catalogSource func(context.Context) (*management.Catalog, error)

// catalogFlag adds --management-url.
func (a *app) catalogFlag(cmd *cobra.Command) catalogSource {
	given := management.Flag(cmd)
	return func(ctx context.Context) (*management.Catalog, error) {
		api, err := given()
		if err != nil {
			return nil, err
		}
		if api == nil {
			return nil, errNoManagement
		}
		return a.catalog(ctx, api)
	}
}

func (a *app) catalog(ctx context.Context, api *management.Client) (*management.Catalog, error) {
	broker, err := endpoint.Parse(endpoint.Split(a.urls())[0], transport.Options{})
	if err != nil {
		return nil, err
	}
	catalog, err := api.Catalog(ctx, broker.VirtualHost)
	return catalog, withManagementCode(err)
}

// optionalTimeout is how long a command waits for an API that it can do without.
const optionalTimeout = 10 * time.Second

// optionalCatalog returns nil without a URL. If the URL comes from the environment, where
// it may be meant for another command, a failure is only a warning.
func (a *app) optionalCatalog(cmd *cobra.Command, source catalogSource) (*management.Catalog, error) {
	if cmd.Flags().Changed("management-url") {
		return source(cmd.Context())
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), optionalTimeout)
	defer cancel()
	catalog, err := source(ctx)
	if err != nil && !errors.Is(err, errNoManagement) && cmd.Context().Err() == nil {
		a.console.Notef("runnel: warning: going on without %s: %v", management.URLVariable, err)
	}
	return catalog, nil
}

// informed returns a client that needs no --binding-keys, on the same transport. The
// catalog may be nil.
func (a *app) informed(client *streams.Client, catalog *management.Catalog) *streams.Client {
	if _, cannotList := transport.Find[transport.PartitionChecker](client.Transport()); !cannotList || catalog == nil {
		return client
	}
	options := []streams.Option{streams.WithLogger(a.console.Logger(a.verbose))}
	for _, name := range catalog.Names() {
		if bindings := catalog.Bindings(name); bindings != nil && superstream.FromBindings(name, bindings).Err == nil {
			options = append(options, streams.WithBindings(name, bindings...))
		}
	}
	return streams.New(client.Transport(), append(options, a.options...)...) // the flags win
}

// withManagementCode gives the API's failures the exit codes that the broker's have.
func withManagementCode(err error) error {
	switch {
	case errors.Is(err, management.ErrNoAnswer):
		return withCode(exitUnreachable, err)
	case isAny(err, management.ErrRefused, management.ErrNotFound):
		return withCode(exitRefused, err)
	}
	return err
}
