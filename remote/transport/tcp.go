package transport

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	socketBuffer = 128 << 10
	tcpQueue     = 2 * socketBuffer
)

// DialTCP connects over TCP only.
func DialTCP(ctx context.Context, addr string, tlsConfig *tls.Config) (Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if tlsConfig = withALPN(tlsConfig, alpn); tlsConfig.ServerName == "" {
		tlsConfig.ServerName, _, _ = net.SplitHostPort(addr) // It has been dialled.
	}
	s := newSocket(raw)
	return tlsPipe{tls.Client(s, tlsConfig), s}.start(ctx, false)
}

// acceptTCP is the site's side of DialTCP.
func acceptTCP(ctx context.Context, raw net.Conn, tlsConfig *tls.Config) (Conn, error) {
	s := newSocket(raw)
	return tlsPipe{tls.Server(s, withALPN(tlsConfig, alpn)), s}.start(ctx, true)
}

type tlsPipe struct {
	*tls.Conn
	socket *socket
}

func (p tlsPipe) start(ctx context.Context, site bool) (Conn, error) {
	if err := p.HandshakeContext(ctx); err != nil {
		_ = p.Close() // The handshake's error says more.
		return nil, err
	}
	return newMux(p, tcpQueue, site), nil
}

func (p tlsPipe) Write(b []byte) (int, error) {
	_ = p.socket.cork(true) // There is nothing to flush.
	n, err := p.Conn.Write(b)
	return n, cmp.Or(err, p.socket.cork(false))
}

// Close skips TLS's farewell, which could block.
func (p tlsPipe) Close() error { return p.socket.Close() }

func (p tlsPipe) carried() (sent, received uint64) {
	return p.socket.sent.Load(), p.socket.received.Load()
}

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

func (s *socket) cork(on bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corked = on
	return s.out.Flush()
}
