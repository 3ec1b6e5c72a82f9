package faults_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// An alarmLogin is a client whose logins are due for renewal all through an alarm.
type alarmLogin struct {
	stream
	protocol protocol
	client   *proxiedClient
	producer *streams.Producer
}

func newAlarmLogin(t *testing.T, p protocol) *alarmLogin {
	l := &alarmLogin{stream: newStream(t), protocol: p}
	// The tokens outlast the time that the client is told, so that a slow machine loses no link.
	l.client = newProxiedClient(t, p, streams.WithCredentials(func(context.Context) (streams.Credentials, error) {
		return streams.Credentials{Password: broker.Token(time.Hour), Expires: time.Now().Add(4 * time.Second)}, nil
	}))
	l.producer = l.stream.producer(t, l.client.Client, streams.ProducerConfig{Deduplicate: true})
	return l
}

func (l *alarmLogin) begin(t *testing.T) {
	require.NoError(t, l.producer.Send(limited(t, patience), numbered(1, bodyBytes)))
}

func (l *alarmLogin) checkDuring(t *testing.T, blocks bool) {
	logs := func(text string) {
		await(t, text, func() bool { return strings.Contains(l.client.log.String(), text) })
	}
	switch {
	case blocks && l.protocol == native:
		// The broker would log the token, and close the connection.
		logs(`cannot renew the login for now" address=` + l.client.proxy.Addr() + ` error="the broker has raised an alarm`)
		assert.NotContains(t, l.client.log.String(), "the broker closed it")
	case blocks:
		// After the alarm, the broker would refuse the message under the old token.
		logs("the login expired before the broker took the new one")
	}
}

func (l *alarmLogin) checkAfter(t *testing.T) {
	require.NoError(t, l.producer.Flush(limited(t, patience)))
	assert.Equal(t, exactly(1), l.stored(t))
	require.NoError(t, l.client.Close())
}
