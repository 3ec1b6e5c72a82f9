package testbroker

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/runnel/runnel/integration/sandbox"
)

// vmFlags keep several nodes from fighting each other and the tests for a few
// cores: no busy waiting, and no schedulers pinned to the same core.
const vmFlags = "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u"

// An installation locates RabbitMQ on this machine.
type installation struct {
	scripts string // the directory of rabbitmq-server and rabbitmqctl
	epmd    string
}

func findInstallation(ctx context.Context) (installation, error) {
	server, serverErr := exec.LookPath("rabbitmq-server")
	epmd, epmdErr := exec.LookPath("epmd")
	if serverErr == nil && epmdErr == nil && os.Getenv(EnvVersion) == "" {
		return installation{scripts: unwrap(filepath.Dir(server)), epmd: epmd}, nil
	}
	cache, err := sandbox.CacheDir()
	if err != nil {
		return installation{}, err
	}
	prefix, err := sandbox.Conda(ctx, cache, "rabbitmq-server", wantedVersion())
	if err != nil {
		return installation{}, err
	}
	bin := filepath.Join(prefix, "bin")
	return installation{scripts: unwrap(bin), epmd: filepath.Join(bin, "epmd")}, nil
}

// unwrap finds the scripts behind the wrappers that packages put in bin, which
// change user or directory.
func unwrap(bin string) string {
	for _, dir := range []string{"../lib/rabbitmq/sbin", "../lib/rabbitmq/bin"} {
		if _, err := os.Stat(filepath.Join(bin, dir, "rabbitmq-server")); err == nil {
			return filepath.Join(bin, dir)
		}
	}
	return bin
}

// startLocal starts a private epmd and then all nodes at once, as peer
// discovery expects.
func (b *Broker) startLocal(ctx context.Context, p *plan, install installation) error {
	epmdPort, err := b.box.Port()
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(b.box.Dir, ".erlang.cookie"), []byte(rand.Text()), 0o400); err != nil {
		return err
	}
	env := erlangEnv(b.box.Dir, install, epmdPort)
	if err := b.startEPMD(ctx, install, env, epmdPort); err != nil {
		return fmt.Errorf("epmd: %w", err)
	}
	for i, np := range p.nodes {
		node := &localNode{box: b.box, scripts: install.scripts, dir: filepath.Join(b.box.Dir, "node"+strconv.Itoa(i))}
		if err := node.configure(p, np, env); err != nil {
			return err
		}
		if err := node.start(ctx); err != nil {
			return err
		}
		b.Nodes[i].runner = node
	}
	return nil
}

// erlangEnv inherits no setting that could lead to another RabbitMQ's data.
func erlangEnv(home string, install installation, epmdPort int) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "RABBITMQ_") || strings.HasPrefix(entry, "ERL_")
	})
	return append(env,
		"HOME="+home,
		"LC_ALL=C.UTF-8",
		"PATH="+filepath.Dir(install.epmd)+string(os.PathListSeparator)+os.Getenv("PATH"),
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT="+strconv.Itoa(epmdPort),
		"ERL_CRASH_DUMP_SECONDS=0",
		// These reach helper VMs and rabbitmqctl too. An epmd that they started
		// would be a daemon, out of the sandbox's reach.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "+vmFlags,
		"RABBITMQ_SCHEDULER_BIND_TYPE=u",
		"RABBITMQ_CONF_ENV_FILE="+filepath.Join(home, "rabbitmq-env.conf"),
	)
}

func (b *Broker) startEPMD(ctx context.Context, install installation, env []string, port int) error {
	cmd := exec.Command(install.epmd)
	cmd.Env = env
	epmd, err := b.box.Start(cmd)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	return sandbox.Await(ctx, epmd, func(ctx context.Context) error {
		conn, err := sandbox.Dial(ctx, sandbox.Addr(port))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// A localNode runs a node as a child process.
type localNode struct {
	box     *sandbox.Sandbox
	scripts string
	dir     string
	env     []string
	process *sandbox.Process
}

func (n *localNode) configure(p *plan, np nodePlan, env []string) error {
	if err := os.Mkdir(n.dir, 0o700); err != nil {
		return err
	}
	for path, content := range p.files(np, n.dir, "127.0.0.1") {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return err
		}
	}
	distPort, err := n.box.Port()
	if err != nil {
		return err
	}
	n.env = append(slices.Clone(env),
		"RABBITMQ_NODENAME="+np.name,
		"RABBITMQ_DIST_PORT="+strconv.Itoa(distPort),
		"RABBITMQ_CONFIG_FILE="+filepath.Join(n.dir, configFile),
		"RABBITMQ_CONFIG_FILES="+filepath.Join(n.dir, "conf.d"),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+filepath.Join(n.dir, advancedFile),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+filepath.Join(n.dir, pluginsFile),
		"RABBITMQ_MNESIA_BASE="+filepath.Join(n.dir, "data"),
		"RABBITMQ_LOG_BASE="+filepath.Join(n.dir, "log"),
		// This makes the script exec the VM, so that signals reach it directly.
		"RUNNING_UNDER_SYSTEMD=true",
	)
	return nil
}

func (n *localNode) server() sandbox.Server { return n.process }

func (n *localNode) start(context.Context) error {
	var args []string
	if runtime.GOOS == "linux" {
		// Stream replication has no setting for the address it listens on.
		args = []string{"-kernel", "inet_default_listen_options", `[{bind_to_device,<<"lo">>}]`}
	}
	cmd := exec.Command(filepath.Join(n.scripts, "rabbitmq-server"), args...)
	cmd.Env, cmd.Dir = n.env, n.dir
	process, err := n.box.Start(cmd)
	if err != nil {
		return err
	}
	n.process = process
	return nil
}

func (n *localNode) kill() error {
	n.process.Kill()
	return nil
}

func (n *localNode) setPaused(paused bool) error { return n.process.SetPaused(paused) }

func (n *localNode) shutdown(ctx context.Context) error {
	return n.process.Shutdown(ctx, syscall.SIGTERM)
}

func (n *localNode) ctl(ctx context.Context, program string, args []string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(n.scripts, program), args...)
	cmd.Env, cmd.Dir = n.env, n.dir
	// The script's VM is a grandchild, so cancelling must reach the whole group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	return string(output), err
}
