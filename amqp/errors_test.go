package amqp

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/transport"
)

func TestARefusalIsKnownWhateverTheName(t *testing.T) {
	for format, want := range map[string]error{
		"stream queue '%s' in vhost '/' does not have a running replica on the local node":  errNoReplica,
		"queue 'queue '%s' in vhost '/'' does not have a running replica on the local node": errNoReplica,
		"exchange '%s' in vhost '/' in use":                                                 errInUse,
		"cannot declare queue '%s': queue limit in vhost '/' (3) is reached":                transport.ErrQueueLimit,
		"inequivalent arg 'x-max-age' for queue '%s' in vhost '/': received none":           transport.ErrConflict,
		"invalid arg 'x-stream-offset' for queue '%s' in vhost '/' of queue type classic":   transport.ErrNotStream,
	} {
		for _, name := range []string{"s", strings.Repeat("n", 255), "inequivalent arg 'x-queue-type' does not have a running replica"} {
			reason := "PRECONDITION_FAILED - " + fmt.Sprintf(format, name)
			if len(reason) > maxRefusalBytes {
				reason = reason[:maxRefusalBytes-3] + "..."
			}
			assert.ErrorIs(t, classify(&amqp091.Error{Code: amqp091.PreconditionFailed, Reason: reason}), want, reason)
		}
	}
}
