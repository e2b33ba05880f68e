package transport

import (
	"context"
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
	muxWindow = 4 << 20 // of a stream
	// firstPings are sent back to back, since one alone may have been delayed.
	firstPings = 4
)

var errSegment = errors.New("the peer sent a malformed segment")

// A pipe is one reliable, encrypted stream of bytes each way. Closing it fails its reads and writes.
type pipe interface {
	io.ReadWriteCloser
	RemoteAddr() net.Addr
	carried() (sent, received uint64)
}

// A mux gives a pipe what the protocol needs of QUIC: streams with their own flow control and resets.
// One goroutine reads and one writes, so no stream ever waits on the pipe itself.
type mux struct {
	pipe      pipe
	maxQueued int // bytes that may wait for the pipe before streams have to
	ctx       context.Context
	cancel    context.CancelCauseFunc
	accepted  chan *muxStream // nil on a client
	slots     chan struct{}   // one element for each open stream
	wake      chan struct{}   // out has grown
	flushed   chan struct{}   // closed when the writer has ended

	mu      sync.Mutex // guards the streams too
	streams map[uint32]*muxStream
	last    uint32       // the newest stream
	out     []byte       // segments to be sent
	waiting []*muxStream // for room in out
	pinged  time.Time    // zero unless a pong is awaited
	pongs   int
	pongDue bool
	minRTT  time.Duration
}

// newMux starts a client's end of a connection, or a site's.
func newMux(p pipe, maxQueued int, site bool) *mux {
	c := &mux{
		pipe: p, maxQueued: maxQueued, streams: map[uint32]*muxStream{},
		slots: make(chan struct{}, MaxStreams), wake: make(chan struct{}, 1), flushed: make(chan struct{}),
	}
	if site { // With no backlog, a client that has not logged in can make the site hold only one window.
		c.accepted = make(chan *muxStream)
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.ping()
	go func() { c.fail(c.write()) }()
	go func() { c.fail(c.read()) }()
	return c
}

func (c *mux) Context() context.Context { return c.ctx }

func (c *mux) RemoteAddr() net.Addr { return c.pipe.RemoteAddr() }

func (c *mux) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	sent, received := c.pipe.carried()
	return Stats{MinRTT: c.minRTT, Sent: sent, Received: received}
}

func (c *mux) OpenStream(ctx context.Context) (Stream, error) {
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

func (c *mux) AcceptStream(ctx context.Context) (Stream, error) {
	select {
	case s := <-c.accepted:
		return s, nil
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *mux) Close(reason string) {
	c.mu.Lock()
	c.out = append(appendSegment(c.out, segmentGoodbye, 0, len(reason)), reason...)
	c.mu.Unlock()
	c.fail(fmt.Errorf("%w: %s", net.ErrClosed, reason))
}

// fail ends the connection, and gives the writer a moment to send what is left.
func (c *mux) fail(err error) {
	c.mu.Lock()
	c.cancel(err)
	for _, s := range c.streams {
		s.fail(err)
	}
	c.mu.Unlock()
	select {
	case <-c.flushed:
	case <-time.After(100 * time.Millisecond):
	}
	_ = c.pipe.Close() // Nothing is left to lose.
}

func appendSegment(dst []byte, kind byte, stream uint32, value int) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(append(dst, kind), stream), uint32(value))
}

// send queues a segment and its bytes. It needs c.mu.
func (c *mux) send(kind byte, stream uint32, value int, data ...byte) {
	c.out = append(appendSegment(c.out, kind, stream, value), data...)
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// ping needs c.mu.
func (c *mux) ping() {
	if c.pinged.IsZero() {
		c.pinged = time.Now()
		c.send(segmentPing, 0, 0)
	}
}

func (c *mux) write() error {
	defer close(c.flushed)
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
		waiting := c.waiting
		c.waiting = nil
		for _, s := range waiting {
			s.advance()
		}
		c.mu.Unlock()
		if _, err := c.pipe.Write(batch); err != nil {
			return err
		}
	}
	return context.Cause(c.ctx)
}

func (c *mux) read() error {
	var header [segmentHeader]byte
	for {
		_, err := io.ReadFull(c.pipe, header[:])
		kind, id, value := header[0], binary.LittleEndian.Uint32(header[1:]), int(binary.LittleEndian.Uint32(header[5:]))
		var data []byte
		if err == nil && (kind == segmentData || kind == segmentGoodbye) {
			if value > maxSegment {
				return errSegment
			}
			data = newBlock()[:value]
			_, err = io.ReadFull(c.pipe, data)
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
func (c *mux) receive(kind byte, id uint32, value int, data []byte) (*muxStream, error) {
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
	case kind == segmentOpen && s == nil && c.accepted != nil && len(c.streams) < MaxStreams && len(c.out) < muxWindow:
		c.slots <- struct{}{}
		return c.newStream(id), nil
	case kind == segmentOpen || kind > segmentCredit:
		return nil, errSegment
	case s != nil: // Otherwise it was sent before the peer heard of a reset.
		return nil, s.receive(kind, value, data)
	}
	return nil, nil
}
