package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/streams"
)

const (
	enablePlugin = "run \"rabbitmq-plugins enable rabbitmq_stream\" on the broker"
	ifDrained    = "a node that is drained for maintenance refuses connections until \"rabbitmq-upgrade revive\" or a restart"
	usualPorts   = "the usual ports are 5552 for rabbitmq-stream://, 5551 for rabbitmq-stream+tls://, 5672 for amqp:// and 5671 for amqps://"

	connectionRemedy = "raise max-connections or max-channels, which \"rabbitmqctl list_vhost_limits\" and \"rabbitmqctl list_user_limits\" show, " +
		"or connection_max, channel_max or channel_max_per_node in rabbitmq.conf; a client takes up to two connections, and one more for each producer and reader"

	advertisedRemedy = "Runnel keeps to the URL's address, but other clients may fail, and in a cluster so may reading from other nodes; " +
		"set stream.advertised_host and stream.advertised_port in rabbitmq.conf, or list every node in the URL"
)

func (e *diagnosis) portRemedy(err error) string {
	var network net.Error
	switch {
	case errors.As(err, &network) && network.Timeout():
		return "no answer came, so check that the host is up and that no firewall drops the port"
	case e.endpoint.Protocol == endpoint.Native:
		return "start the broker, and publish the port if it is in a container; if it runs, " + enablePlugin + ", or use an amqp:// URL; " + ifDrained
	}
	return "start the broker, and publish the port if it is in a container; " + usualPorts + "; " + ifDrained
}

func (e *diagnosis) tlsRemedy(err error) string {
	var invalid x509.CertificateInvalidError
	switch {
	case errors.Is(err, streams.ErrInvalidURL):
		return "check the paths in cacertfile, certfile and keyfile; the files must be readable and hold PEM"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "add ?cacertfile=PATH to the URL, with the authority that signed the broker's certificate"
	case errors.As(err, new(x509.HostnameError)):
		return "use a host name that the certificate lists, or add ?server_name_indication=NAME to the URL"
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return "renew the broker's certificate, or correct this machine's clock"
	case errors.As(err, new(tls.RecordHeaderError)), errors.Is(err, streams.ErrUnreachable):
		return "the port does not seem to speak TLS; " + usualPorts
	}
	return "if the broker wants a client certificate, add ?certfile=PATH&keyfile=PATH to the URL, signed by an authority that it trusts"
}

func (e *diagnosis) protocolRemedy(err error) string {
	switch {
	case errors.Is(err, streams.ErrInvalidURL):
		return "leave out --driver for this URL"
	case errors.Is(err, errors.ErrUnsupported):
		return "upgrade RabbitMQ, or use an amqp:// URL"
	case e.endpoint.Protocol == endpoint.Native:
		return "check that the port suits the scheme: " + usualPorts + "; if the stream port is closed, " + enablePlugin
	}
	return "check that the port suits the scheme: " + usualPorts
}

func (e *diagnosis) loginRemedy(err error) string {
	switch {
	case errors.Is(err, endpoint.ErrLongLogin) && e.endpoint.Protocol == endpoint.Native:
		return "use a shorter token, or raise stream.initial_frame_max in rabbitmq.conf"
	case errors.Is(err, endpoint.ErrLongLogin):
		return "use a shorter token, or raise initial_frame_max in rabbitmq.conf"
	case e.endpoint.LacksCertificate():
		return "use a TLS scheme and add certfile=PATH&keyfile=PATH to the URL's query, or leave out auth_mechanism=external"
	case e.endpoint.Mechanism == "EXTERNAL":
		return "enable the rabbitmq_auth_mechanism_ssl plugin, add EXTERNAL to auth_mechanisms, and create the user that the certificate names"
	case e.user == "guest":
		return "put USER:PASSWORD@ in the URL, percent-encoded; by default guest may log in only from the broker's own host"
	}
	return "check the password, and percent-encode its special characters; to set a new one, run: rabbitmqctl change_password " + shellWord(e.user)
}

func (e *diagnosis) vhostRemedy(err error) string {
	if errors.Is(err, streams.ErrConnectionLimit) {
		return connectionRemedy
	}
	return "check the URL's path against \"rabbitmqctl list_vhosts\", and look for a connection limit in the broker's log; " +
		"to let the user in, run: " + e.grant()
}

func (e *diagnosis) trialRemedy(err error) string {
	switch {
	case errors.Is(err, streams.ErrQueueLimit):
		return "delete queues that are not needed, or raise max-queues, which \"rabbitmqctl list_vhost_limits\" shows; " +
			"each partition counts, and so do the checkpoints, records and locks that Runnel keeps under runnel.*"
	case errors.Is(err, streams.ErrConnectionLimit):
		return connectionRemedy
	case errors.Is(err, streams.ErrVirtualHost): // it was open a moment ago
		return "look in the broker's log for a connection limit; if so, " + connectionRemedy
	case errors.Is(err, streams.ErrInvalidConfig):
		return "use a shorter name for the stream or the virtual host, of plain characters"
	case errors.Is(err, streams.ErrAccessDenied) && e.Stream == "":
		return "if the user is meant for some streams only, check one with \"runnel doctor STREAM\"; to allow all, run: " + e.grant()
	case errors.Is(err, streams.ErrAccessDenied):
		return "widen the user's patterns, which \"rabbitmqctl list_user_permissions\" shows; to allow all, run: " + e.grant()
	case errors.Is(err, streams.ErrNotStream):
		return "a queue cannot become a stream, so use another name"
	case errors.Is(err, superstream.ErrKeysNeeded), errors.Is(err, streams.ErrConflict) && e.Stream != "":
		return "give a super stream's keys with --binding-keys, all of them and in their declared order"
	case errors.Is(err, streams.ErrStreamNotFound):
		return "check the name and the virtual host, or create the stream with \"runnel declare\""
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, streams.ErrUnavailable):
		return "look for a memory or disk alarm with \"rabbitmq-diagnostics alarms\", and for stopped nodes with \"rabbitmqctl cluster_status\""
	}
	return "the broker's log may say more"
}

func (e *diagnosis) grant() string {
	return fmt.Sprintf("rabbitmqctl set_permissions -p %s %s '.*' '.*' '.*'", shellWord(e.endpoint.VirtualHost), shellWord(e.user))
}

var plainWord = regexp.MustCompile(`^[\w/][\w./-]*$`)

// shellWord quotes a name for a command that the user may paste.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}
