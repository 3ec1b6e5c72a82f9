package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"text/template"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/internal/cli/format"
	"github.com/runnel/runnel/streams"
)

var errCountReached = errors.New("enough messages were written")

// pipePiece is what Linux writes to a pipe whole or not at all. Stopping between
// such pieces leaves no half line, however slow the pipe's reader is.
const pipePiece = 4096

// encodeFunc appends a message, or nothing if it fails.
type encodeFunc func(dst []byte, m *streams.Message) ([]byte, error)

// printer writes the batches of all partitions, in pieces that end with a message.
type printer struct {
	out     io.Writer
	encode  encodeFunc
	piece   int    // the most bytes in a write, unless one message has more
	limit   uint64 // zero is none
	printed atomic.Uint64

	mu     sync.Mutex
	buffer []byte
	err    error
}

// newPrinter goes by the template if there is one, and otherwise by the format's name.
func (a *app) newPrinter(name string, t *template.Template, limit uint64) *printer {
	p := &printer{out: a.Stdout, piece: pipePiece, limit: limit}
	if t != nil {
		p.encode = templateEncoder(t, a.StdoutIsTerminal)
	} else {
		encode := encoder(name, a.StdoutIsTerminal)
		p.encode = func(dst []byte, m *streams.Message) ([]byte, error) { return encode(dst, m), nil }
	}
	if a.StdoutIsFile {
		p.piece = math.MaxInt
	}
	return p
}

func encoder(name string, terminal bool) func([]byte, *streams.Message) []byte {
	switch {
	case name == formatJSON:
		return func(dst []byte, m *streams.Message) []byte { return append(format.AppendJSON(dst, m), '\n') }
	case name == formatRaw && terminal:
		return func(dst []byte, m *streams.Message) []byte { return console.AppendEscaped(dst, m.Body, "\t\n") }
	case name == formatRaw:
		return func(dst []byte, m *streams.Message) []byte { return append(dst, m.Body...) }
	case terminal:
		return func(dst []byte, m *streams.Message) []byte {
			return append(console.AppendEscaped(dst, m.Body, "\t"), '\n')
		}
	}
	return func(dst []byte, m *streams.Message) []byte { return append(append(dst, m.Body...), '\n') }
}

// print returns how many of the messages are out for certain. After an error, such
// as errCountReached, it writes no more.
func (p *printer) print(ctx context.Context, batch []*streams.Message) (written int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return 0, p.err
	}
	if left := p.limit - p.printed.Load(); p.limit > 0 && left <= uint64(len(batch)) {
		batch, p.err = batch[:left], errCountReached
	}
	for written < len(batch) {
		var n int
		n, err = p.fill(batch[written:])
		if err = cmp.Or(err, ctx.Err()); err == nil {
			_, err = p.out.Write(p.buffer)
		}
		if err != nil {
			p.err = err
			break
		}
		written += n
		p.printed.Add(uint64(n))
	}
	return written, p.err
}

// fill encodes the next piece, and returns how many messages it holds. It fails only for
// the first, so that all before a bad message is written.
func (p *printer) fill(batch []*streams.Message) (n int, err error) {
	p.buffer = p.buffer[:0]
	for i, m := range batch {
		whole := len(p.buffer)
		if i > 0 && whole+len(m.Body) > p.piece {
			return i, nil
		}
		p.buffer, err = p.encode(p.buffer, m)
		if i > 0 && (err != nil || len(p.buffer) > p.piece) {
			p.buffer = p.buffer[:whole]
			return i, nil
		}
		if err != nil {
			return 0, err
		}
	}
	return len(batch), nil
}

// fail stops the printer for a cause that outweighs any earlier one.
func (p *printer) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = err
}

func (p *printer) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}
