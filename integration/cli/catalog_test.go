package cli_test

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/streams"
)

// alone gives the user a virtual host of its own, and returns that one's name.
func (u user) alone() (user, string) {
	account := newAccount(u.t)
	manage(u.t, "PUT", "permissions/"+account.name+"/guest", `{"configure":".*","write":".*","read":".*"}`)
	return u.at(account.url(u.url)), account.name
}

func catalogOf(t *testing.T, vhost string) *management.Catalog {
	cmd := new(cobra.Command)
	given := management.Flag(cmd)
	require.NoError(t, cmd.Flags().Set("management-url", broker.ManagementURL()))
	api, err := given()
	require.NoError(t, err)
	catalog, err := api.Catalog(t.Context(), vhost)
	require.NoError(t, err)
	return catalog
}

func TestCatalogTellsLookalikeNamesApart(t *testing.T) {
	onBoth(t, func(t *testing.T, u user) {
		u, vhost := u.alone()
		long := strings.Repeat("long", 13)
		readers := map[string][]string{"a": {"b.c", long + "1", long + "2", "zähler"}, "a.b": {"c"}, long + "1": {"x"}, long + "2": {"y"}}
		for stream, names := range readers {
			u.ok("declare", stream, "--max-age", "1h")
			u.typing("1\n").ok("publish", stream)
			for _, name := range names {
				u.ok("offsets", "set", stream, name, "0")
			}
		}
		u.ok("offsets", "set", "a", "retired", "0")
		u.ok("offsets", "delete", "a", "retired")
		u.ok("declare", "geo", "--max-age", "1h", "--binding-keys", "west,east")

		catalog, client := catalogOf(t, vhost), u.client()
		assert.Equal(t, []string{"a", "a.b", "geo", "geo-east", "geo-west", long + "1", long + "2"}, catalog.Names())
		assert.Equal(t, []streams.Binding{{Key: "west", Partition: "geo-west"}, {Key: "east", Partition: "geo-east"}}, catalog.Bindings("geo"))
		assert.Equal(t, []string{"geo"}, catalog.SuperStreamsOf("geo-east"))
		assert.Empty(t, catalog.SuperStreamsOf("a"))
		for stream, want := range readers {
			users, err := catalog.Users(t.Context(), client.Transport(), stream)
			require.NoError(t, err)
			var got []string
			for _, reader := range users.Readers {
				got = append(got, reader.Name)
			}
			assert.Equal(t, want, got, stream)
			assert.Empty(t, users.UnknownReaders, stream)
		}
	})
}
