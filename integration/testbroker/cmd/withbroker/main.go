// Command withbroker runs a command beside one throwaway RabbitMQ, which it
// names in the RUNNEL_TEST_* variables so that all test packages share it:
//
//	go run ./integration/testbroker/cmd/withbroker -- go test ./...
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/runnel/runnel/integration/testbroker"
)

func main() {
	flag.Parse()
	if flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: withbroker -- command [argument ...]")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code, err := run(ctx, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "withbroker:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

func run(ctx context.Context, command []string) (code int, err error) {
	// A broker that the user named is used even if it has no management URL.
	named := os.Getenv(testbroker.EnvNativeURL) != ""
	broker, err := testbroker.Start(ctx, testbroker.Options{Management: !named})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, broker.Stop()) }()
	fmt.Fprintf(os.Stderr, "withbroker: RabbitMQ %s is ready\n", broker.Version())

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(),
		testbroker.EnvNativeURL+"="+broker.NativeURL(),
		testbroker.EnvAMQPURL+"="+broker.AMQPURL(),
		testbroker.EnvManagementURL+"="+broker.ManagementURL(),
	)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 10 * time.Second
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}
