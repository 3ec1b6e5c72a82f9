package testbroker

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/integration/sandbox"
)

// The probes speak each protocol because Docker accepts connections on a
// published port before anything listens behind it.

// probeAMQP logs in and returns the broker's version.
func probeAMQP(ctx context.Context, url string) (string, error) {
	conn, err := amqp.DialConfig(url, amqp.Config{
		Dial: func(_, addr string) (net.Conn, error) { return sandbox.Dial(ctx, addr) },
	})
	if err != nil {
		return "", err
	}
	version, _ := conn.Properties["version"].(string)
	deadline, _ := ctx.Deadline()
	return version, conn.CloseDeadline(deadline)
}

// probeNative sends PeerProperties and waits for the start of an answer.
func probeNative(ctx context.Context, addr string) error {
	conn, err := sandbox.Dial(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	request := []byte{
		0, 0, 0, 12, // size
		0, 0x11, 0, 1, // key and version
		0, 0, 0, 1, // correlation id
		0, 0, 0, 0, // no properties
	}
	if _, err := conn.Write(request); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, 4))
	return err
}

func probeManagement(ctx context.Context, root string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, root+"/api/whoami", nil)
	if err != nil {
		return err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("management API answered %s", response.Status)
	}
	return nil
}
