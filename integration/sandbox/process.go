package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// A watchdog is a shell that leads a new process group and runs a script once
// this program is gone. It learns of that from the end of its input, which the
// kernel delivers even after SIGKILL.
type watchdog struct {
	cmd *exec.Cmd
}

func startWatchdog(script string, args ...string) (*watchdog, error) {
	cmd := exec.Command("/bin/sh", append([]string{"-c", "read _; " + script, "runnel-watchdog"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// cmd holds the pipe open until Wait.
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start watchdog: %w", err)
	}
	return &watchdog{cmd: cmd}, nil
}

// killGroup must be called once only: the group's id cannot be reused before
// the leader is reaped, but can be afterwards.
func (w *watchdog) killGroup() {
	_ = syscall.Kill(-w.cmd.Process.Pid, syscall.SIGKILL)
	_ = w.cmd.Wait()
}

// A Process is a local server that dies with its sandbox or with this program.
type Process struct {
	cmd       *exec.Cmd
	logPath   string
	killGroup func()
	done      chan struct{}
}

// Start starts cmd, with its output going to a file in the sandbox.
func (s *Sandbox) Start(cmd *exec.Cmd) (*Process, error) {
	log, err := os.CreateTemp(s.Dir, "output-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	guard, err := startWatchdog("kill -s KILL 0")
	if err != nil {
		return nil, err
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pgid = guard.cmd.Process.Pid
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		guard.killGroup()
		return nil, err
	}
	p := &Process{cmd: cmd, logPath: log.Name(), killGroup: sync.OnceFunc(guard.killGroup), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // A server's exit status says nothing that its log does not.
		p.killGroup()
		// Collecting the sandbox would close its janitor's pipe.
		runtime.KeepAlive(s)
	}()
	s.onClose(func() error { p.Kill(); return nil })
	return p, nil
}

// Kill sends SIGKILL to the process and its group, and waits for the exit.
func (p *Process) Kill() {
	p.killGroup()
	_ = p.cmd.Process.Kill() // It may have left the group.
	<-p.done
}

// Shutdown sends sig and waits for the exit. If ctx ends first, it kills.
func (p *Process) Shutdown(ctx context.Context, sig os.Signal) error {
	if err := p.cmd.Process.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		p.Kill()
		return ctx.Err()
	}
}

// SetPaused sends SIGSTOP or SIGCONT.
func (p *Process) SetPaused(paused bool) error {
	if paused {
		return p.cmd.Process.Signal(syscall.SIGSTOP)
	}
	return p.cmd.Process.Signal(syscall.SIGCONT)
}

// Running implements Server.
func (p *Process) Running(context.Context) bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Log implements Server.
func (p *Process) Log(context.Context) string {
	output, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return tail(output)
}

// StopWith makes Close give p a few seconds to exit on sig before killing it.
func (s *Sandbox) StopWith(p *Process, sig os.Signal) {
	s.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return p.Shutdown(ctx, sig)
	})
}
