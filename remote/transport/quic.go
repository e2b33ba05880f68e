package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

const quicWindow = 8 << 20 // of a stream

func quicConfig(connWindow uint64, handshake time.Duration) *quic.Config {
	return &quic.Config{
		InitialPacketSize:              1200, // It fits through VPNs.
		HandshakeIdleTimeout:           handshake,
		MaxIdleTimeout:                 IdleTimeout,
		KeepAlivePeriod:                keepAlive,
		InitialStreamReceiveWindow:     quicWindow,
		MaxStreamReceiveWindow:         quicWindow,
		InitialConnectionReceiveWindow: connWindow,
		MaxConnectionReceiveWindow:     connWindow,
		MaxIncomingStreams:             -1,
		MaxIncomingUniStreams:          -1,
	}
}

// DialQUIC connects over UDP only.
func DialQUIC(ctx context.Context, addr string, tlsConfig *tls.Config, timeout time.Duration) (Conn, error) {
	peer, err := resolve(ctx, addr)
	if err != nil {
		return nil, err
	}
	conn, err := dialQUIC(ctx, peer, withALPN(tlsConfig, alpn), timeout)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func dialQUIC(ctx context.Context, peer *net.UDPAddr, tlsConfig *tls.Config, timeout time.Duration) (*quicConn, error) {
	network := "udp6"
	if peer.IP.To4() != nil {
		network = "udp4"
	}
	socket, err := net.ListenUDP(network, nil)
	if err != nil {
		return nil, err
	}
	t := &quic.Transport{Conn: socket}
	release := sync.OnceFunc(func() { _, _ = t.Close(), socket.Close() })
	// The connection's window covers every stream's, so that unread results starve nothing.
	conn, err := t.Dial(ctx, peer, tlsConfig, quicConfig(quicWindow*MaxStreams, timeout))
	if err != nil {
		release()
		return nil, err
	}
	return &quicConn{conn, release}, nil
}

// resolve prefers IPv4, as net.Listen does for a name.
func resolve(ctx context.Context, addr string) (*net.UDPAddr, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	ip := ips[0].Unmap()
	for _, other := range ips {
		if !ip.Is4() && other.Unmap().Is4() {
			ip = other.Unmap()
		}
	}
	return net.ResolveUDPAddr("udp", net.JoinHostPort(ip.String(), port))
}

type quicConn struct {
	*quic.Conn
	release func()
}

func (c *quicConn) OpenStream(ctx context.Context) (Stream, error) {
	s, err := c.OpenStreamSync(ctx)
	return quicStream{s}, err
}

func (c *quicConn) AcceptStream(ctx context.Context) (Stream, error) {
	s, err := c.Conn.AcceptStream(ctx)
	return quicStream{s}, err
}

func (c *quicConn) Stats() Stats {
	s := c.ConnectionStats()
	return Stats{s.MinRTT, s.LatestRTT, s.BytesSent, s.BytesReceived}
}

func (c *quicConn) Close(reason string) {
	_ = c.CloseWithError(0, reason) // It fails only if already closed.
	c.release()
}

type quicStream struct{ *quic.Stream }

func (s quicStream) Queue(p []byte) error {
	err := s.TryWriteAll(p)
	if errors.Is(err, quic.ErrWouldBlock) {
		_, err = s.Write(p)
	}
	return err
}

func (s quicStream) End() {
	_ = s.Close() // It fails only after a reset.
	s.CancelRead(quic.StreamErrorCode(Abandoned))
}

func (s quicStream) Reset(reason Reason) {
	s.CancelRead(quic.StreamErrorCode(reason))
	s.CancelWrite(quic.StreamErrorCode(reason))
}

func (s quicStream) Abandoned() bool {
	e, ok := errors.AsType[*quic.StreamError](context.Cause(s.Context()))
	return ok && e.ErrorCode == quic.StreamErrorCode(Abandoned)
}

func (s quicStream) Yield() { s.SetPriority(7, true) }
