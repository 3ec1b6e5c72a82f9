// Package faults_test breaks connections, brokers and processes under producers
// and readers, on both transports. Each trial has a short form, and most have a
// long one behind the build tag chaos.
//
// The tests share one broker. Those that kill it, pause it or raise an alarm do not
// call Parallel, so they have it to themselves.
package faults_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/runnel/runnel/integration/pauses"
	"github.com/runnel/runnel/integration/testbroker"
)

var broker *testbroker.Broker

func TestMain(m *testing.M) {
	pauses.RunIfChild()
	if os.Getenv(jobVariable) != "" {
		os.Exit(runChild())
	}
	os.Exit(runTests(m))
}

func runTests(m *testing.M) int {
	var err error
	// Nothing listens at the advertised address, so no client can go round a proxy.
	broker, err = testbroker.Start(context.Background(), testbroker.Options{Private: true, OAuth: true, AdvertisedHost: "127.0.0.9"})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	code := m.Run()
	if err := errors.Join(broker.Stop(), goleak.Find(onlyServers()...)); code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// onlyServers ignores the goroutines that look after a server's process or
// container.
func onlyServers() []goleak.Option {
	return []goleak.Option{
		goleak.IgnoreAnyFunction("os/exec.(*Cmd).Wait"),
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
		goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
		goleak.IgnoreAnyFunction("github.com/testcontainers/testcontainers-go.(*Reaper).connect.func1"),
	}
}
