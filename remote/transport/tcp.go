package transport

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// A segment is a kind, a stream's number and a value. Those that carry bytes give their count as the value.
const (
	segmentOpen   = iota
	segmentData   // carries bytes
	segmentClose  // no more data follows
	segmentReset  // for a Reason
	segmentCredit // that many more bytes may be sent
	segmentPing
	segmentPong
	segmentGoodbye // carries the reason

	segmentHeader = 9
	maxSegment    = 64 << 10
)

const (
	tcpWindow = 4 << 20 // of a stream
	// maxQueued is how much may wait for the socket before streams have to.
	maxQueued = 256 << 10
	// firstPings are sent back to back, since one alone may have been delayed.
	firstPings = 4
)

var errSegment = errors.New("the peer sent a malformed segment")

// A tcpConn gives TLS over TCP what the protocol needs of QUIC: streams with their own flow control and resets.
// One goroutine reads and one writes, so no stream ever waits on the socket itself.
type tcpConn struct {
	socket   *socket
	tls      *tls.Conn
	ctx      context.Context
	cancel   context.CancelCauseFunc
	accepted chan *tcpStream // nil on a client
	slots    chan struct{}   // one element for each open stream
	wake     chan struct{}   // out has grown
	flushed  chan struct{}   // closed when the writer has ended

	mu      sync.Mutex // guards the streams too
	streams map[uint32]*tcpStream
	last    uint32       // the newest stream
	out     []byte       // segments to be sent
	waiting []*tcpStream // for room in out
	pinged  time.Time    // zero unless a pong is awaited
	pongs   int
	pongDue bool
	minRTT  time.Duration
}

// DialTCP connects over TCP only.
func DialTCP(ctx context.Context, addr string, tlsConfig *tls.Config) (Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if tlsConfig = withALPN(tlsConfig); tlsConfig.ServerName == "" {
		tlsConfig.ServerName, _, _ = net.SplitHostPort(addr) // It has been dialled.
	}
	s := newSocket(raw)
	return startTCP(ctx, s, tls.Client(s, tlsConfig), nil)
}

// acceptTCP is the site's side of DialTCP.
func acceptTCP(ctx context.Context, raw net.Conn, tlsConfig *tls.Config) (Conn, error) {
	s := newSocket(raw)
	// With no backlog, a client that has not logged in can make the site hold only one window.
	return startTCP(ctx, s, tls.Server(s, withALPN(tlsConfig)), make(chan *tcpStream))
}

func startTCP(ctx context.Context, s *socket, secure *tls.Conn, accepted chan *tcpStream) (Conn, error) {
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = s.Close() // The handshake's error says more.
		return nil, err
	}
	c := &tcpConn{
		socket: s, tls: secure, accepted: accepted, streams: map[uint32]*tcpStream{},
		slots: make(chan struct{}, MaxStreams), wake: make(chan struct{}, 1), flushed: make(chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.ping()
	go c.write()
	go func() { c.fail(c.read()) }()
	return c, nil
}

func (c *tcpConn) Context() context.Context { return c.ctx }

func (c *tcpConn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

func (c *tcpConn) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Stats{c.minRTT, c.socket.sent.Load(), c.socket.received.Load()}
}

func (c *tcpConn) OpenStream(ctx context.Context) (Stream, error) {
	select {
	case c.slots <- struct{}{}:
	case <-c.ctx.Done():
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	for c.last++; c.streams[c.last] != nil; { // The numbers have wrapped around.
		c.last++
	}
	c.out = appendSegment(c.out, segmentOpen, c.last, 0) // It leaves with the first data.
	return c.newStream(c.last), nil
}

func (c *tcpConn) AcceptStream(ctx context.Context) (Stream, error) {
	select {
	case s := <-c.accepted:
		return s, nil
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *tcpConn) Close(reason string) {
	c.mu.Lock()
	c.out = append(appendSegment(c.out, segmentGoodbye, 0, len(reason)), reason...)
	c.mu.Unlock()
	c.fail(fmt.Errorf("%w: %s", net.ErrClosed, reason))
	<-c.flushed
}

// fail ends the connection, and gives the writer a moment to send what is left.
func (c *tcpConn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	c.cancel(err)
	for _, s := range c.streams {
		s.fail(err)
	}
	_ = c.socket.SetWriteDeadline(time.Now().Add(100 * time.Millisecond)) // If that fails, so do writes.
}

func appendSegment(dst []byte, kind byte, stream uint32, value int) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(append(dst, kind), stream), uint32(value))
}

// send queues a segment and its bytes. It needs c.mu.
func (c *tcpConn) send(kind byte, stream uint32, value int, data ...byte) {
	c.out = append(appendSegment(c.out, kind, stream, value), data...)
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// ping needs c.mu.
func (c *tcpConn) ping() {
	if c.pinged.IsZero() {
		c.pinged = time.Now()
		c.send(segmentPing, 0, 0)
	}
}

func (c *tcpConn) write() {
	defer close(c.flushed)
	defer c.socket.Close()
	ticker := time.NewTicker(keepAlive)
	defer ticker.Stop()
	var batch []byte
	for last := false; !last; {
		due := false
		select {
		case <-c.wake:
		case <-ticker.C:
			due = true
		case <-c.ctx.Done():
			last = true
		}
		c.mu.Lock()
		if due {
			c.ping()
		}
		batch, c.out, c.pongDue = c.out, batch[:0], false
		for _, s := range c.waiting {
			s.changed.Broadcast()
		}
		c.waiting = c.waiting[:0]
		c.mu.Unlock()
		if err := c.socket.together(func() error { _, err := c.tls.Write(batch); return err }); err != nil {
			c.fail(err)
			return
		}
	}
}

func (c *tcpConn) read() error {
	var header [segmentHeader]byte
	for {
		_, err := io.ReadFull(c.tls, header[:])
		kind, id, value := header[0], binary.LittleEndian.Uint32(header[1:]), int(binary.LittleEndian.Uint32(header[5:]))
		var data []byte
		if err == nil && (kind == segmentData || kind == segmentGoodbye) {
			if value > maxSegment {
				return errSegment
			}
			data = newBlock()[:value]
			_, err = io.ReadFull(c.tls, data)
		}
		if errors.Is(err, io.EOF) { // It must not pass for the end of a stream.
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		opened, err := c.receive(kind, id, value, data)
		if err != nil {
			return err
		}
		if opened != nil {
			select {
			case c.accepted <- opened:
			case <-c.ctx.Done():
			}
		}
	}
}

// receive applies one segment, and returns the stream if it opens one.
func (c *tcpConn) receive(kind byte, id uint32, value int, data []byte) (*tcpStream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch s := c.streams[id]; {
	case c.ctx.Err() != nil:
		return nil, c.ctx.Err()
	case kind == segmentGoodbye:
		return nil, fmt.Errorf("the peer closed the connection: %q", data)
	case kind == segmentPing:
		if !c.pongDue { // Else a peer that does not read could fill the queue.
			c.pongDue = true
			c.send(segmentPong, 0, 0)
		}
	case kind == segmentPong && !c.pinged.IsZero():
		if rtt := time.Since(c.pinged); c.pongs == 0 || rtt < c.minRTT {
			c.minRTT = rtt
		}
		if c.pinged, c.pongs = (time.Time{}), c.pongs+1; c.pongs < firstPings {
			c.ping()
		}
	case kind == segmentOpen && s == nil && c.accepted != nil && len(c.streams) < MaxStreams && len(c.out) < tcpWindow:
		c.slots <- struct{}{}
		return c.newStream(id), nil
	case kind == segmentOpen || kind > segmentCredit:
		return nil, errSegment
	case s != nil: // Otherwise it was sent before the peer heard of a reset.
		return nil, s.receive(kind, value, data)
	}
	return nil, nil
}
