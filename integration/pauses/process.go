package pauses

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// logTail is how much of a child's log a failed test shows.
const logTail = 2500

// A process is the parent's view of a child.
type process struct {
	job
	t      *testing.T
	cmd    *exec.Cmd
	paused bool
	done   chan struct{}
	log    bytes.Buffer // once done
	err    error        // once done

	mu     sync.Mutex
	events []event
}

func startProcess(t *testing.T, j job) *process {
	encoded, err := json.Marshal(j)
	require.NoError(t, err)
	binary, err := os.Executable()
	require.NoError(t, err)
	p := &process{job: j, t: t, cmd: exec.CommandContext(t.Context(), binary), done: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), jobVariable+"="+string(encoded), "GORACE=atexit_sleep_ms=0")
	p.cmd.Stderr = &p.log
	// If the parent dies, the kernel ends a stopped child only in a group of its own.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err = p.cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.cmd.Start())
	go func() {
		defer close(p.done)
		p.collect(json.NewDecoder(stdout))
		p.err = p.cmd.Wait()
	}()
	t.Cleanup(func() {
		<-p.done
		if log := p.log.String(); t.Failed() {
			t.Logf("the log of %s:\n%s", p.Name, log[max(0, len(log)-logTail):])
		}
	})
	return p
}

func (p *process) collect(from *json.Decoder) {
	for {
		var e event
		if err := from.Decode(&e); err != nil {
			return
		}
		p.mu.Lock()
		p.events = append(p.events, e)
		p.mu.Unlock()
	}
}

// last returns the latest event of one of these kinds, or the zero event.
func (p *process) last(kinds ...kind) event {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range slices.Backward(p.events) {
		if slices.Contains(kinds, e.Kind) {
			return e
		}
	}
	return event{}
}

// workedSince reports whether the process has had a write confirmed since a time.
func (p *process) workedSince(since int64) bool {
	e := p.last(confirmed, swap, save)
	return e.At > since && e.Outcome == succeeded
}

// holds reports whether the process takes itself for the name's holder or the active member.
func (p *process) holds() bool {
	k := p.last(opened, elected, deposed, ended).Kind
	return k == opened || k == elected
}

func (p *process) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (p *process) signal(s syscall.Signal) {
	if err := p.cmd.Process.Signal(s); err != nil {
		require.ErrorIs(p.t, err, os.ErrProcessDone)
	}
}

func (p *process) pause() {
	p.signal(syscall.SIGSTOP)
	p.paused = true
}

func (p *process) resume() {
	p.signal(syscall.SIGCONT)
	p.paused = false
}

// stop closes the process cleanly, unless it has ended already.
func (p *process) stop(allowed ...outcome) {
	p.t.Helper()
	await(p.t, p.Name+" to start", func() bool { return p.last(started).Kind == started || !p.running() })
	p.signal(syscall.SIGTERM)
	p.awaitEnd(append(allowed, succeeded)...)
}

func (p *process) awaitEnd(allowed ...outcome) {
	p.t.Helper()
	await(p.t, p.Name+" to end", func() bool { return !p.running() })
	require.NoError(p.t, p.err, p.Name)
	assert.NotContains(p.t, p.log.String(), "DATA RACE")
	require.Contains(p.t, allowed, p.last(ended).Outcome, "how %s ended", p.Name)
}
