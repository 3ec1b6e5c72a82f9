package amqp

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"

	"github.com/runnel/runnel/internal/endpoint"
)

const socketBuffer = 64 << 10

// socket is what amqp091-go runs on. Owning it lets us coalesce the library's
// write per message into one per batch, and free a blocked write: the library
// waits for its writer before it closes anything.
type socket struct {
	conn    net.Conn
	in      *bufio.Reader
	failure atomic.Pointer[error] // the first

	mu         sync.Mutex
	out        *bufio.Writer
	coalescing int
}

func newSocket(conn net.Conn, e endpoint.Endpoint) *socket {
	return &socket{
		conn: conn,
		in:   bufio.NewReaderSize(&endpoint.Watched{Conn: conn, Heartbeat: e.Options.Heartbeat}, socketBuffer),
		out:  bufio.NewWriterSize(conn, socketBuffer),
	}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.in.Read(p)
	if err != nil {
		s.abort(err)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.out.Write(p)
	if err == nil && s.coalescing == 0 {
		err = s.out.Flush()
	}
	return n, err
}

// coalesce holds back the writes that work makes, and sends them together.
func (s *socket) coalesce(work func() error) error {
	s.mu.Lock()
	s.coalescing++
	s.mu.Unlock()
	err := work()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.coalescing--
	if flushErr := s.out.Flush(); flushErr != nil {
		s.abort(flushErr)
		return flushErr
	}
	return err
}

// Close is the library's own.
func (s *socket) Close() error {
	s.abort(nil)
	return nil
}

// abort closes the socket. The first call decides what Err returns.
func (s *socket) abort(cause error) {
	s.failure.CompareAndSwap(nil, &cause)
	endpoint.Abort(s.conn)
}

// Err is nil unless the socket failed before the library closed it.
func (s *socket) Err() error {
	if cause := s.failure.Load(); cause != nil {
		return *cause
	}
	return nil
}
