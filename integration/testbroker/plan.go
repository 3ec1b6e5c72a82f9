package testbroker

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel/runnel/integration/sandbox"
)

// Names of the files in a node's configuration directory.
const (
	configFile   = "rabbitmq.conf"
	advancedFile = "advanced.config"
	pluginsFile  = "enabled_plugins"
)

// A plan is the configuration of a broker, wherever it is to run.
type plan struct {
	opts    Options
	nodes   []nodePlan
	secrets map[string][]byte // certificates and keys, by file name
}

// A nodePlan holds a node's ports; 0 means no such listener.
type nodePlan struct {
	name                                               string
	native, amqp, nativeTLS, amqpTLS, management, mqtt int
}

// newPlan reserves ports, makes the secrets and fills in b.Nodes.
func (b *Broker) newPlan(opts Options) (p *plan, err error) {
	p = &plan{opts: opts, secrets: map[string][]byte{}}
	if opts.TLS {
		if b.Certs, p.secrets, err = makeCerts(b.box.Dir); err != nil {
			return nil, err
		}
	}
	var advanced []string
	if opts.OAuth {
		b.tokenKey = rand.Text() + rand.Text()
		advanced = append(advanced, oauthConfig(b.tokenKey))
	}
	if opts.GroupTimeout > 0 {
		advanced = append(advanced, fmt.Sprintf("{rabbit, [{stream_sac_disconnected_timeout, %d}]}", opts.GroupTimeout.Milliseconds()))
	}
	if len(advanced) > 0 {
		p.secrets[advancedFile] = []byte("[" + strings.Join(advanced, ",\n") + "].\n")
	}
	for i := range max(1, opts.Nodes) {
		np := nodePlan{name: fmt.Sprintf("rabbit%d@localhost", i)}
		ports := []*int{&np.native, &np.amqp}
		if opts.TLS {
			ports = append(ports, &np.nativeTLS, &np.amqpTLS)
		}
		if opts.Management {
			ports = append(ports, &np.management)
		}
		if opts.MQTT {
			ports = append(ports, &np.mqtt)
		}
		for _, port := range ports {
			if *port, err = b.box.Port(); err != nil {
				return nil, err
			}
		}
		p.nodes = append(p.nodes, np)
		b.Nodes = append(b.Nodes, np.node())
	}
	return p, nil
}

func (np nodePlan) node() *Node {
	n := &Node{Name: np.name, NativeAddr: sandbox.Addr(np.native), AMQPAddr: sandbox.Addr(np.amqp)}
	n.nativeURL = "rabbitmq-stream://guest:guest@" + n.NativeAddr + "/"
	n.amqpURL = "amqp://guest:guest@" + n.AMQPAddr + "/"
	if np.nativeTLS != 0 {
		n.NativeTLSAddr, n.AMQPTLSAddr = sandbox.Addr(np.nativeTLS), sandbox.Addr(np.amqpTLS)
	}
	if np.mqtt != 0 {
		n.MQTTAddr = sandbox.Addr(np.mqtt)
	}
	if np.management != 0 {
		n.managementURL = "http://guest:guest@" + sandbox.Addr(np.management)
	}
	return n
}

// files returns, by path, the files of a node that reads them from dir and
// listens on ip.
func (p *plan) files(np nodePlan, dir, ip string) map[string][]byte {
	files := map[string][]byte{
		path.Join(dir, configFile):  []byte(p.config(np, dir, ip)),
		path.Join(dir, pluginsFile): []byte("[" + strings.Join(p.plugins(), ",") + "].\n"),
	}
	for name, content := range p.secrets {
		files[path.Join(dir, name)] = content
	}
	return files
}

func (p *plan) plugins() []string {
	plugins := []string{"rabbitmq_stream"}
	if p.opts.Management {
		plugins = append(plugins, "rabbitmq_management", "rabbitmq_stream_management")
	}
	if p.opts.TLS {
		plugins = append(plugins, "rabbitmq_auth_mechanism_ssl")
	}
	if p.opts.OAuth {
		plugins = append(plugins, "rabbitmq_auth_backend_oauth2")
	}
	if p.opts.MQTT {
		plugins = append(plugins, "rabbitmq_mqtt")
	}
	return plugins
}

func (p *plan) config(np nodePlan, dir, ip string) string {
	listener := func(port int) string { return ip + ":" + strconv.Itoa(port) }
	advertised := cmp.Or(p.opts.AdvertisedHost, "127.0.0.1")
	settings := map[string]string{
		// Through Docker, loopback clients arrive from another address.
		"loopback_users.guest":   "false",
		"log.console":            "true",
		"log.file":               "false",
		"listeners.tcp.1":        listener(np.amqp),
		"stream.listeners.tcp.1": listener(np.native),
		"stream.advertised_host": advertised,
		"stream.advertised_port": strconv.Itoa(np.native),
	}
	if p.opts.Management {
		settings["management.tcp.ip"] = ip
		settings["management.tcp.port"] = strconv.Itoa(np.management)
	}
	if p.opts.MQTT {
		settings["mqtt.listeners.tcp.1"] = listener(np.mqtt)
	}
	if p.opts.TLS {
		maps.Copy(settings, map[string]string{
			"listeners.ssl.1":                  listener(np.amqpTLS),
			"stream.listeners.ssl.1":           listener(np.nativeTLS),
			"stream.advertised_tls_host":       advertised,
			"stream.advertised_tls_port":       strconv.Itoa(np.nativeTLS),
			"ssl_options.cacertfile":           path.Join(dir, caFile),
			"ssl_options.certfile":             path.Join(dir, serverCertFile),
			"ssl_options.keyfile":              path.Join(dir, serverKeyFile),
			"ssl_options.verify":               "verify_peer",
			"ssl_options.fail_if_no_peer_cert": "false",
			"ssl_cert_login_from":              "common_name",
			"auth_mechanisms.1":                "PLAIN",
			"auth_mechanisms.2":                "AMQPLAIN",
			"auth_mechanisms.3":                "EXTERNAL",
		})
	}
	if p.opts.OAuth {
		settings["auth_backends.1"] = "internal"
		settings["auth_backends.2"] = "rabbit_auth_backend_oauth2"
	}
	if len(p.nodes) > 1 {
		settings["cluster_formation.peer_discovery_backend"] = "classic_config"
		for i, peer := range p.nodes {
			settings[fmt.Sprintf("cluster_formation.classic_config.nodes.%d", i+1)] = peer.name
		}
	}
	for line := range strings.Lines(p.opts.Config) {
		key, _, _ := strings.Cut(line, "=")
		delete(settings, strings.TrimSpace(key))
	}
	var config strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&config, "%s = %s\n", key, settings[key])
	}
	return config.String() + p.opts.Config + "\n"
}
