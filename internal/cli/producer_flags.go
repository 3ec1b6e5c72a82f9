package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/streams"
)

// routeFlag adds --route.
func routeFlag(cmd *cobra.Command, target *streams.Route) {
	route := parsed(target, parseRoute)
	route.forms = "hash|key"
	cmd.Flags().Var(route, "route", "pick the partition by the key's hash (the default), or by its binding")
	suggest(cmd, "route", "hash", "key")
}

func parseRoute(text string) (streams.Route, error) {
	switch text {
	case "hash":
		return streams.RouteByHash, nil
	case "key":
		return streams.RouteByKey, nil
	}
	return 0, errors.New("want hash or key")
}

// packingFlags adds --bundle, --pack and --compress.
func packingFlags(cmd *cobra.Command, config *streams.ProducerConfig) {
	flags := cmd.Flags()
	flags.BoolVar(&config.Bundle, "bundle", false, "store many messages as one, which is fastest; only Runnel reads them")
	flags.BoolVar(&config.Pack, "pack", false, "store many messages in each log entry, which is faster; AMQP ignores it")

	codecs := []streams.Compression{streams.NoCompression, streams.Gzip, streams.Snappy, streams.LZ4, streams.Zstd}
	var names []string
	for _, codec := range codecs {
		names = append(names, codec.String())
	}
	compress := parsed(&config.Compression, func(text string) (streams.Compression, error) {
		if i := slices.Index(names, text); i >= 0 {
			return codecs[i], nil
		}
		return 0, errors.New("want " + strings.Join(names, " or "))
	})
	compress.text, compress.forms = names[0], strings.Join(names, "|")
	flags.Var(compress, "compress", "compress; without --bundle, readers over AMQP miss the messages")
	suggest(cmd, "compress", names...)
}
