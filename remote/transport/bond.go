package transport

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	laneALPN  = "hybridduck-lane"
	bondLanes = 8
	// A chunk is its number and its size, and then that many bytes. It is small beside a lane's congestion window.
	chunkHeader = 6
	maxChunk    = 8 << 10
	// bondQueue is small, since a short statement waits behind it.
	bondQueue = 4 * maxChunk
)

var errChunk = errors.New("the peer sent a malformed chunk")

// A bondID is the first bytes on each lane. It is secret, so nobody else can join.
type bondID [16]byte

// A lane is a QUIC connection with one stream.
type lane struct {
	*quicConn
	stream Stream
	late   *time.Timer // on a site, ends a lane whose bond does not form
}

// A bond is a pipe that deals its bytes to whichever lane has room. Each lane has its own congestion window,
// which random loss shrinks and uneven delay stops from growing, so together they fill a link that one cannot.
type bond struct {
	*bufio.Reader
	lanes   []lane
	ordered *io.PipeWriter // feeds Reader
	chunks  chan []byte
	written uint32 // chunks
	ctx     context.Context
	cancel  context.CancelCauseFunc

	mu   sync.Mutex
	turn sync.Cond
	next uint32 // the chunk to be read
}

// DialBond connects over several QUIC connections at once.
func DialBond(ctx context.Context, addr string, tlsConfig *tls.Config, timeout time.Duration) (Conn, error) {
	peer, err := resolve(ctx, addr)
	if err != nil {
		return nil, err
	}
	var id bondID
	_, _ = rand.Read(id[:]) // It cannot fail.
	lanes, errs := make([]lane, bondLanes), make([]error, bondLanes)
	var dialing sync.WaitGroup
	for i := range lanes {
		dialing.Go(func() { errs[i] = lanes[i].dial(ctx, peer, withALPN(tlsConfig, laneALPN), timeout, id) })
	}
	dialing.Wait()
	if err := errors.Join(errs...); err != nil {
		closeLanes(lanes)
		return nil, err
	}
	return newMux(newBond(lanes), bondQueue, false), nil
}

func (l *lane) dial(ctx context.Context, peer *net.UDPAddr, tlsConfig *tls.Config, timeout time.Duration, id bondID) (err error) {
	if l.quicConn, err = dialQUIC(ctx, peer, tlsConfig, timeout); err != nil {
		return err
	}
	if l.stream, err = l.OpenStream(ctx); err != nil {
		return err
	}
	return l.stream.Queue(id[:])
}

func closeLanes(lanes []lane) {
	for _, l := range lanes {
		if l.quicConn != nil {
			l.Close("")
		}
	}
}

func newBond(lanes []lane) *bond {
	in, out := io.Pipe()
	b := &bond{Reader: bufio.NewReaderSize(in, maxChunk), lanes: lanes, ordered: out, chunks: make(chan []byte)}
	b.ctx, b.cancel = context.WithCancelCause(context.Background())
	b.turn.L = &b.mu
	for _, l := range lanes {
		go func() { b.fail(b.send(l)) }()
		go func() { b.fail(b.receive(l)) }()
	}
	return b
}

func (b *bond) fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cancel(err)
	b.ordered.CloseWithError(err)
	b.turn.Broadcast()
}

func (b *bond) Write(p []byte) (n int, err error) {
	for ; n < len(p); b.written++ {
		part := p[n:min(len(p), n+maxChunk)]
		header := binary.LittleEndian.AppendUint32(make([]byte, 0, chunkHeader+len(part)), b.written)
		select {
		case b.chunks <- append(binary.LittleEndian.AppendUint16(header, uint16(len(part))), part...):
			n += len(part)
		case <-b.ctx.Done():
			return n, context.Cause(b.ctx)
		}
	}
	return n, nil
}

// send takes a chunk whenever the lane has put the last one on the link.
func (b *bond) send(l lane) error {
	for {
		select {
		case chunk := <-b.chunks:
			if _, err := l.stream.Write(chunk); err != nil {
				return err
			}
		case <-l.Context().Done():
			return context.Cause(l.Context())
		}
	}
}

// receive passes on each of a lane's chunks in its turn. Those behind it wait in QUIC's window.
func (b *bond) receive(l lane) error {
	for buffer := make([]byte, maxChunk); ; {
		if _, err := io.ReadFull(l.stream, buffer[:chunkHeader]); err != nil {
			return err
		}
		number, size := binary.LittleEndian.Uint32(buffer), int(binary.LittleEndian.Uint16(buffer[4:]))
		if size > maxChunk {
			return errChunk
		}
		if _, err := io.ReadFull(l.stream, buffer[:size]); err != nil {
			return err
		}
		b.mu.Lock()
		for b.next != number && b.ctx.Err() == nil {
			b.turn.Wait()
		}
		b.mu.Unlock()
		if _, err := b.ordered.Write(buffer[:size]); err != nil {
			return err
		}
		b.mu.Lock()
		b.next++
		b.turn.Broadcast()
		b.mu.Unlock()
	}
}

func (b *bond) Close() error {
	b.fail(net.ErrClosed)
	closeLanes(b.lanes)
	return nil
}

func (b *bond) RemoteAddr() net.Addr { return b.lanes[0].RemoteAddr() }

func (b *bond) carried() (sent, received uint64) {
	for _, l := range b.lanes {
		stats := l.Stats()
		sent, received = sent+stats.Sent, received+stats.Received
	}
	return sent, received
}

// A bonder gathers the lanes that reach a site.
type bonder struct {
	lanes chan struct{} // one element for each

	mu      sync.Mutex
	forming map[bondID][]lane
}

// join returns when the lane has ended. The last lane of a bond serves it.
func (g *bonder) join(conn *quicConn, serve func(Conn)) {
	defer conn.Close("")
	select {
	case g.lanes <- struct{}{}:
		defer func() { <-g.lanes }()
	default:
		return
	}
	late := time.AfterFunc(handshakeTimeout, func() { conn.Close("the other lanes did not come") })
	defer late.Stop()
	var id bondID
	stream, err := conn.AcceptStream(conn.Context())
	if err == nil {
		_, err = io.ReadFull(stream, id[:])
	}
	if err != nil {
		return
	}
	g.mu.Lock()
	lanes := append(g.forming[id], lane{conn, stream, late})
	if g.forming[id] = lanes; len(lanes) == bondLanes {
		delete(g.forming, id)
	}
	g.mu.Unlock()
	if len(lanes) < bondLanes {
		<-conn.Context().Done()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.forming, id)
		return
	}
	for _, l := range lanes {
		l.late.Stop()
	}
	serve(newMux(newBond(lanes), bondQueue, true))
}
