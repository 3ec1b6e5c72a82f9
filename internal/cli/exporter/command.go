// Package exporter is the command that serves Prometheus metrics about streams
// and their named readers.
package exporter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/backlog"
	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/streams"
)

// maxScrapes keeps eager scrapers from loading the broker.
const maxScrapes = 4

type options struct {
	listen     string
	readers    []string
	management func() (*management.Client, error)
	vhost      string
	timeout    time.Duration
}

// Command returns "runnel exporter". It runs until its context ends, and closes
// the client that dial gave it.
func Command(dial func(ctx context.Context) (*streams.Client, error)) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "exporter [STREAM...]",
		Short: "Serve Prometheus metrics about streams and named readers",
		Long: `Serve /metrics with each stream's offsets and publish rate, and each named
reader's lag in offsets and in seconds. With the management API's URL it adds
segments, limits and consumers.

It writes nothing to the broker. What a scrape cannot get is left out, and shows
as runnel_scrape_success 0.`,
		Example: `  runnel exporter orders payments
  runnel exporter --reader orders=billing --reader orders=search
  ` + management.URLVariable + `=http://guest:guest@localhost:15672 runnel exporter orders`,
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := o.collector(args)
			if err != nil {
				return err
			}
			c.log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			c.life = cmd.Context()
			c.broker = newConnection(func() (*streams.Client, error) { return dial(c.life) })
			defer c.broker.close()
			return serve(cmd.Context(), o.listen, c)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "127.0.0.1:9552", "serve on this `ADDRESS`, which has no login")
	flags.StringArrayVar(&o.readers, "reader", nil, "watch a named reader and its stream, as `STREAM=NAME`; may be repeated")
	o.management = management.Flag(cmd)
	flags.StringVar(&o.vhost, "management-vhost", "/", "the streams' `VHOST`, for the management API")
	flags.DurationVar(&o.timeout, "scrape-timeout", 8*time.Second, "limit for one scrape; keep it below that of Prometheus")
	return cmd
}

// Streams returns the streams that the command is told to watch.
func Streams(cmd *cobra.Command, args []string) []string {
	names := slices.Clone(args)
	readers, _ := cmd.Flags().GetStringArray("reader") // Command defines it
	for _, reader := range readers {
		if i := strings.LastIndexByte(reader, '='); i >= 0 {
			names = append(names, reader[:i])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (o options) collector(names []string) (*collector, error) {
	if o.timeout <= 0 {
		return nil, invalid("--scrape-timeout must be positive")
	}
	c := &collector{timeout: o.timeout, vhost: o.vhost, streams: slices.Clone(names), meter: backlog.NewMeter()}
	for _, reader := range o.readers {
		i := strings.LastIndexByte(reader, '=')
		if i < 0 || !validName(reader[i+1:]) {
			return nil, invalid("--reader %q is not STREAM=NAME", reader)
		}
		ref := streams.ReaderRef{Stream: reader[:i], Name: reader[i+1:]}
		if !slices.Contains(c.readers, ref) {
			c.readers, c.streams = append(c.readers, ref), append(c.streams, ref.Stream)
		}
	}
	if len(c.streams) == 0 {
		return nil, invalid("nothing to watch: name a stream, or give --reader STREAM=NAME")
	}
	slices.Sort(c.streams)
	c.streams = slices.Compact(c.streams)
	for _, name := range c.streams {
		if !validName(name) {
			return nil, invalid("%q is not a stream's name", name)
		}
	}
	var err error
	c.management, err = o.management()
	return c, err
}

func validName(name string) bool { return name != "" && utf8.ValidString(name) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", streams.ErrInvalidConfig, fmt.Sprintf(format, args...))
}

func serve(ctx context.Context, address string, c *collector) error {
	// An outage is something to report. A wrong URL or login will not pass.
	if _, err := c.broker.get(ctx); errors.Is(err, streams.ErrUnreachable) || errors.Is(err, streams.ErrUnavailable) {
		c.log.Warn("the broker cannot be reached yet", "error", err)
	} else if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("serve metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(c)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	const (
		transferTimeout = 10 * time.Second // frees the slot of a scraper that has stalled
		idleTimeout     = 5 * time.Minute  // outlasts the usual scrape intervals
	)
	server := &http.Server{Handler: mux, ReadTimeout: transferTimeout, WriteTimeout: c.timeout + transferTimeout, IdleTimeout: idleTimeout}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()

	c.log.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve metrics: %w", err)
	}
	return nil
}
