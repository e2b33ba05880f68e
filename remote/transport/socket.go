package transport

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const socketBuffer = 128 << 10

// A socket is the TCP connection beneath TLS, which would otherwise make a system call for each 16 KiB record.
// It fails once the peer has been silent for IdleTimeout.
type socket struct {
	net.Conn
	in             *bufio.Reader
	sent, received atomic.Uint64

	mu     sync.Mutex // TLS's reader writes too, to answer a change of keys.
	out    *bufio.Writer
	corked bool
}

func newSocket(c net.Conn) *socket {
	return &socket{Conn: c, in: bufio.NewReaderSize(c, socketBuffer), out: bufio.NewWriterSize(c, socketBuffer)}
}

func (s *socket) Read(p []byte) (int, error) {
	if s.in.Buffered() == 0 {
		_ = s.SetReadDeadline(time.Now().Add(IdleTimeout)) // If that fails, so does the read.
	}
	n, err := s.in.Read(p)
	s.received.Add(uint64(n))
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent.Add(uint64(len(p)))
	if s.corked {
		return s.out.Write(p)
	}
	return s.Conn.Write(p)
}

// together sends what f writes in as few system calls as it can.
func (s *socket) together(f func() error) error {
	s.mu.Lock()
	s.corked = true
	s.mu.Unlock()
	if err := f(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corked = false
	return s.out.Flush()
}
