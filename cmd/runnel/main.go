// Command runnel publishes to, reads and inspects RabbitMQ streams, over the
// stream protocol or AMQP 0-9-1. Run "runnel help" for its commands.
package main

import (
	"os"

	"github.com/runnel/runnel/internal/cli"
)

func main() { os.Exit(cli.Main()) }
