// Package transport makes the encrypted connections between a client and a site, each of which carries many
// streams. There are three kinds:
//   - QUIC;
//   - TLS on the same TCP port, where UDP is blocked or the site is so near that QUIC's cost for each packet is the limit;
//   - a bond of several QUIC connections, where the congestion window of one is the limit.
package transport

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"time"
)

const (
	alpn = "hybridduck"

	// IdleTimeout is how long a peer may be silent before it counts as dead. Keep-alives prevent it.
	IdleTimeout = 15 * time.Second
	keepAlive   = IdleTimeout / 5
	// MaxStreams bounds the open statements of one connection.
	MaxStreams = 1024
	// NearRTT is the round-trip time under which a site is on the same machine or network.
	NearRTT = 2 * time.Millisecond
)

// A Conn carries the streams that a client opens. It is safe for concurrent use.
type Conn interface {
	// OpenStream waits only while MaxStreams are open. The site learns of a stream with its first bytes.
	OpenStream(context.Context) (Stream, error)
	AcceptStream(context.Context) (Stream, error)
	// Context ends with the connection.
	Context() context.Context
	RemoteAddr() net.Addr
	Stats() Stats
	// Close fails every stream, tells the peer why, and frees the socket.
	Close(reason string)
}

// Stats describe a connection so far.
type Stats struct {
	MinRTT         time.Duration
	LatestRTT      time.Duration // of a QUIC connection, else zero
	Sent, Received uint64        // bytes
}

// A Stream is one request and its answer. One goroutine may read while another writes, and any may reset it.
type Stream interface {
	// Close ends what is written, and leaves the stream readable.
	io.ReadWriteCloser
	// Queue is Write, but does not wait for the link while the peer's window has room. On a slow link the
	// next frame can then be prepared while this one is sent.
	Queue([]byte) error
	// End is Close, and abandons what has not been read.
	End()
	// Reset fails both directions. What has been written may not arrive.
	Reset(Reason)
	// Context ends when no more can be written.
	Context() context.Context
	// Abandoned reports whether that is because of a reset for this Reason.
	Abandoned() bool
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	// Yield lets other streams send first, where the transport can.
	Yield()
}

// Send writes a frame of rows. A packed one is queued; a plain one is for a link that needs no copy to keep it busy.
func Send(s Stream, frame []byte, packed bool) error {
	if packed {
		return s.Queue(frame)
	}
	_, err := s.Write(frame)
	return err
}

// A Reason says why a stream was reset.
type Reason uint8

const (
	// Abandoned means that the rest is not wanted. It leaves a transaction alive.
	Abandoned Reason = iota
	// Cancelled interrupts the statement.
	Cancelled
)

func (r Reason) Error() string {
	if r == Abandoned {
		return "the stream was abandoned"
	}
	return "the stream was cancelled"
}

func withALPN(c *tls.Config, names ...string) *tls.Config {
	c = c.Clone()
	c.NextProtos, c.MinVersion = names, tls.VersionTLS13
	return c
}
