package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"
)

// A tunnel carries QUIC's packets over a TLS stream, each after its length. Streams, cancellation and
// flow control then work as they do over UDP, in the same code.
type tunnel struct {
	*tls.Conn
	in *bufio.Reader
}

func newTunnel(c *tls.Conn) *tunnel { return &tunnel{c, bufio.NewReader(c)} }

func dialTunnel(ctx context.Context, addr string, tlsConfig *tls.Config, timeout time.Duration) (*Conn, error) {
	secure, err := (&tls.Dialer{Config: withALPN(tlsConfig, tunnelALPN)}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	conn, err := dialOver(ctx, newTunnel(secure.(*tls.Conn)), secure.RemoteAddr(), tlsConfig, timeout)
	if err == nil {
		conn.Tunnelled = true
	}
	return conn, err
}

func (t *tunnel) ReadFrom(p []byte) (int, net.Addr, error) {
	var length [2]byte
	if _, err := io.ReadFull(t.in, length[:]); err != nil {
		return 0, nil, err
	}
	n := int(binary.BigEndian.Uint16(length[:]))
	if n > len(p) {
		return 0, nil, errors.New("a tunnelled packet is too large")
	}
	_, err := io.ReadFull(t.in, p[:n])
	return n, t.RemoteAddr(), err
}

func (t *tunnel) WriteTo(p []byte, _ net.Addr) (int, error) {
	// QUIC expects that sending never waits for long.
	if err := t.SetWriteDeadline(time.Now().Add(IdleTimeout)); err != nil {
		return 0, err
	}
	_, err := t.Write(append(binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(p)), uint16(len(p))), p...))
	return len(p), err
}

// Close skips TLS's farewell, which could block.
func (t *tunnel) Close() error { return t.NetConn().Close() }

// TCP sizes its own buffers. Without these methods quic-go logs a warning.
func (*tunnel) SetReadBuffer(int) error  { return nil }
func (*tunnel) SetWriteBuffer(int) error { return nil }
