package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/endpoint"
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
