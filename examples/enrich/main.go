// Enrich adds each customer's country to the orders of one stream, and stores them in
// another exactly once. Its copies form a group.
//
//	go run ./examples/enrich URL SOURCE SINK LOOKUP_URL
//
// The lookup service answers GET LOOKUP_URL/KEY with a country.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
)

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: enrich URL SOURCE SINK LOOKUP_URL")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills at once
	client, err := streams.Dial(ctx, os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	err = enrich(ctx, client, os.Args[2], os.Args[3], directory(os.Args[4]))
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	if err := errors.Join(err, client.Close()); err != nil {
		log.Fatal(err)
	}
}

func enrich(ctx context.Context, client *streams.Client, from, to string, customers directory) error {
	source := pipe.Source{Client: client, Stream: from, Config: streams.ReaderConfig{
		Name: "enrich", From: streams.First(), SingleActive: true,
		Concurrency: 64, Retries: streams.RetryForever,
	}}
	sink := pipe.Sink{Client: client, Stream: to}
	return pipe.Run(ctx, source, sink, func(ctx context.Context, in *streams.Message) ([]streams.Message, error) {
		country, err := customers.country(ctx, in.Key)
		if errors.Is(err, errUnknownCustomer) {
			return nil, streams.Park(err)
		}
		return []streams.Message{{Key: in.Key, Body: in.Body, Headers: map[string]any{"country": country}}}, err
	})
}

// directory is the URL of the lookup service.
type directory string

var errUnknownCustomer = errors.New("unknown customer")

func (d directory) country(ctx context.Context, customer string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(d)+"/"+url.PathEscape(customer), nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		country, err := io.ReadAll(io.LimitReader(response.Body, 100))
		return string(country), err
	case http.StatusNotFound:
		return "", errUnknownCustomer
	}
	return "", fmt.Errorf("the lookup answered %s", response.Status)
}
