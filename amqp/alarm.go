package amqp

import (
	"context"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/transport"
)

// Alarm goes by what the broker has told the connections. It tells one only once that
// has published.
func (t *Transport) Alarm(context.Context) error {
	if t.blocked.Load() > 0 {
		return transport.ErrAlarm
	}
	return nil
}

// followAlarms logs and counts a connection's blocks until it ends.
func (t *Transport) followAlarms(c *conn, alarms <-chan amqp091.Blocking) {
	log := c.endpoint.Options.Logger.With("address", c.endpoint.Address())
	blocked := false
	for alarm := range alarms {
		switch {
		case alarm.Active == blocked:
		case alarm.Active:
			t.blocked.Add(1)
			log.Warn("runnel: the broker blocks publishing", "reason", alarm.Reason)
		default:
			t.blocked.Add(-1)
			log.Info("runnel: the broker takes messages again")
		}
		blocked = alarm.Active
	}
	if blocked {
		t.blocked.Add(-1)
	}
}
