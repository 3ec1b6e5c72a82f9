package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/native/official"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

const (
	urlVariable      = "RUNNEL_URL"
	defaultNativeURL = "rabbitmq-stream://localhost"
	defaultAMQPURL   = "amqp://localhost"

	driverRunnel   = "runnel"
	driverOfficial = "official"
)

func (a *app) urls() string {
	fallback := defaultNativeURL
	if a.driver != driverOfficial {
		fallback += "," + defaultAMQPURL
	}
	return cmp.Or(a.url, a.EnvironmentURL, fallback)
}

func (a *app) dial(ctx context.Context, urls string) (*streams.Client, error) {
	logger := a.console.Logger(a.verbose)
	options := append([]streams.Option{streams.WithLogger(logger)}, a.options...)
	if a.driver != driverOfficial {
		return streams.Dial(ctx, urls, options...)
	}
	list := endpoint.Split(urls)
	backend, err := official.Dial(waiting.WithLog(ctx, logger), list[0], transport.Options{Seeds: list[1:], Logger: logger})
	if err != nil {
		return nil, fmt.Errorf("dial with the official driver: %w", err)
	}
	return streams.New(backend, options...), nil
}

// withClient connects for the length of work.
func (a *app) withClient(ctx context.Context, work func(*streams.Client) error) error {
	stopProgress := a.console.Progress(func() string { return "connecting" })
	client, err := a.dial(ctx, a.urls())
	stopProgress()
	if err != nil {
		return err
	}
	err = work(client)
	return cmp.Or(err, client.Close())
}
