package console

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// Console is standard error. It is safe for concurrent use.
type Console struct {
	out      io.Writer
	terminal bool
	hider    *strings.Replacer

	mu       sync.Mutex
	progress bool // a progress line is showing
}

// New returns a console on out, which shows progress only if it is a terminal. It
// never shows a password that is in args.
func New(out io.Writer, terminal bool, args ...string) *Console {
	return &Console{out: out, terminal: terminal, hider: passwordHider(args)}
}

// Notef writes a line, escaped and without passwords. Further lines are indented,
// so that quoted text cannot pass for a note of its own.
func (c *Console) Notef(format string, args ...any) {
	text := strings.TrimRight(c.hider.Replace(fmt.Sprintf(format, args...)), "\n")
	text = strings.ReplaceAll(string(AppendEscaped(nil, []byte(text), "\n\t")), "\n", "\n  ")
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	fmt.Fprintln(c.out, text)
}

// erase removes the progress line. The lock is held.
func (c *Console) erase() {
	if c.progress {
		fmt.Fprint(c.out, "\r\x1b[K")
		c.progress = false
	}
}

// progressInterval is also how long work may take without showing progress.
const progressInterval = 500 * time.Millisecond

// ShowsProgress reports whether Progress does anything.
func (c *Console) ShowsProgress() bool { return c.terminal }

// Progress keeps the result of status on the terminal's last line until stop is
// called. It calls status from another goroutine.
func (c *Console) Progress(status func() string) (stop func()) {
	if !c.terminal {
		return func() {}
	}
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				c.draw(Escape(status()))
			}
		}
	})
	return func() {
		close(done)
		drawing.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.erase()
	}
}

func (c *Console) draw(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Wrapping is off meanwhile, as a wrapped line could not be erased.
	fmt.Fprint(c.out, "\r\x1b[K\x1b[?7l", line, "\x1b[?7h")
	c.progress = true
}
