// Package transport makes QUIC connections between a client and a site: over UDP, or where that is
// blocked, through a TLS tunnel to the same TCP port.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	alpn       = "hybridduck"
	tunnelALPN = "hybridduck-tunnel"

	// IdleTimeout is how long a peer may be silent before it counts as dead. Keep-alives prevent it.
	IdleTimeout = 15 * time.Second
	// MaxStreams bounds the open statements of one connection.
	MaxStreams = 1024
	// tunnelDelay is how long UDP is tried alone.
	tunnelDelay = time.Second
)

// The reasons for which a stream is reset.
const (
	// Abandoned means that the rest is not wanted. It leaves a transaction alive.
	Abandoned quic.StreamErrorCode = iota
	// Cancelled interrupts the statement.
	Cancelled
)

func config(streamWindow, connWindow uint64, handshake time.Duration) *quic.Config {
	return &quic.Config{
		InitialPacketSize:              1200, // It fits through VPNs.
		HandshakeIdleTimeout:           handshake,
		MaxIdleTimeout:                 IdleTimeout,
		KeepAlivePeriod:                IdleTimeout / 5,
		InitialStreamReceiveWindow:     streamWindow,
		MaxStreamReceiveWindow:         streamWindow,
		InitialConnectionReceiveWindow: connWindow,
		MaxConnectionReceiveWindow:     connWindow,
		MaxIncomingStreams:             -1,
		MaxIncomingUniStreams:          -1,
	}
}

func withALPN(c *tls.Config, name string) *tls.Config {
	c = c.Clone()
	c.NextProtos, c.MinVersion = []string{name}, tls.VersionTLS13
	return c
}

// A Conn is a client's connection.
type Conn struct {
	*quic.Conn
	Tunnelled bool
	release   func()
}

// Close ends the connection and frees its socket.
func (c *Conn) Close() {
	_ = c.CloseWithError(0, "") // It fails only if already closed.
	c.release()
}

// Dial connects over UDP and, if that is slow to answer, through a tunnel as well. The first wins.
func Dial(ctx context.Context, addr string, tlsConfig *tls.Config, timeout time.Duration) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var tunnel *Conn
	var tunnelErr error
	udpFailed, tunnelDone := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(tunnelDone)
		select {
		case <-ctx.Done():
			return
		case <-udpFailed:
		case <-time.After(min(tunnelDelay, timeout/2)):
		}
		if tunnel, tunnelErr = dialTunnel(ctx, addr, tlsConfig, timeout); tunnelErr == nil {
			cancel()
		}
	}()
	direct, err := DialUDP(ctx, addr, tlsConfig, timeout)
	if _, answered := errors.AsType[*quic.TransportError](err); err == nil || answered {
		cancel()
	}
	close(udpFailed)
	<-tunnelDone
	switch {
	case tunnel == nil && direct == nil:
		return nil, errors.Join(err, tunnelErr)
	case direct == nil:
		return tunnel, nil
	case tunnel != nil:
		tunnel.Close()
	}
	return direct, nil
}

// DialUDP connects without the tunnel.
func DialUDP(ctx context.Context, addr string, tlsConfig *tls.Config, timeout time.Duration) (*Conn, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	ip := ips[0].Unmap()
	for _, other := range ips { // As net.Listen does for a name, prefer IPv4.
		if !ip.Is4() && other.Unmap().Is4() {
			ip = other.Unmap()
		}
	}
	peer, err := net.ResolveUDPAddr("udp", net.JoinHostPort(ip.String(), port))
	if err != nil {
		return nil, err
	}
	network := "udp6"
	if ip.Is4() {
		network = "udp4"
	}
	socket, err := net.ListenUDP(network, nil)
	if err != nil {
		return nil, err
	}
	return dialOver(ctx, socket, peer, tlsConfig, timeout)
}

func dialOver(ctx context.Context, socket net.PacketConn, peer net.Addr, tlsConfig *tls.Config, timeout time.Duration) (*Conn, error) {
	t := &quic.Transport{Conn: socket}
	release := func() { _, _ = t.Close(), socket.Close() }
	// The connection's window covers every stream's, so that unread results starve nothing.
	const streamWindow = 8 << 20
	conn, err := t.Dial(ctx, peer, withALPN(tlsConfig, alpn), config(streamWindow, streamWindow*MaxStreams, timeout))
	if err != nil {
		release()
		return nil, err
	}
	return &Conn{Conn: conn, release: release}, nil
}

// Write waits until p has been sent. With ahead, and room in the peer's window, it queues a copy and
// returns at once, so that on a slow link the next frame is prepared while this one is sent.
func Write(s *quic.Stream, p []byte, ahead bool) error {
	if ahead {
		if err := s.TryWriteAll(p); !errors.Is(err, quic.ErrWouldBlock) {
			return err
		}
	}
	_, err := s.Write(p)
	return err
}
