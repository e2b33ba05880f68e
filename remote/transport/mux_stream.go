package transport

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

var errClosed = errors.New("the stream is closed for writing")

// blocks hold received bytes until they are read.
var blocks = sync.Pool{New: func() any { return new([maxSegment]byte) }}

func newBlock() []byte { return blocks.Get().(*[maxSegment]byte)[:0] }

func freeBlock(b []byte) { blocks.Put((*[maxSegment]byte)(b[:maxSegment])) }

// A muxStream is guarded by its connection's mutex.
type muxStream struct {
	conn    *mux
	id      uint32
	ctx     context.Context // its cause is the error of a write
	cancel  context.CancelCauseFunc
	changed sync.Cond

	unread                 [][]byte     // blocks
	offset                 int          // what has been read of the first
	readErr                error        // follows unread
	owed                   int          // bytes read, for which the peer has had no credit
	window                 int          // what the peer may still send
	credit                 int          // what this end may still write
	pending                bytes.Buffer // written, and waiting for room in the connection's queue
	waits, closing, ending bool

	readBy, writeBy deadline
}

// newStream needs c.mu, and a slot.
func (c *mux) newStream(id uint32) *muxStream {
	s := &muxStream{conn: c, id: id, window: muxWindow, credit: muxWindow}
	s.ctx, s.cancel = context.WithCancelCause(c.ctx)
	s.changed.L, c.streams[id] = &c.mu, s
	return s
}

func (s *muxStream) receive(kind byte, value int, data []byte) error {
	defer s.changed.Broadcast()
	switch last := len(s.unread) - 1; kind {
	case segmentData:
		if s.window -= len(data); s.window < 0 || s.readErr != nil {
			return errSegment
		}
		if last >= 0 && len(s.unread[last])+len(data) <= maxSegment { // Small segments must not take a block each.
			s.unread[last] = append(s.unread[last], data...)
			freeBlock(data)
		} else {
			s.unread = append(s.unread, data)
		}
	case segmentClose:
		s.readErr = io.EOF
		s.retire()
	case segmentReset:
		s.fail(Reason(value))
	case segmentCredit:
		if s.credit += value; s.credit > muxWindow {
			return errSegment
		}
	}
	return nil
}

// fail ends both directions. What has arrived can still be read.
func (s *muxStream) fail(err error) {
	s.readErr = cmp.Or(s.readErr, err)
	s.pending = bytes.Buffer{}
	s.cancel(err)
	s.retire()
	s.changed.Broadcast()
}

// open reports whether the connection still knows the stream.
func (s *muxStream) open() bool { return s.conn.streams[s.id] == s }

// retire frees the stream's slot once both directions have ended.
func (s *muxStream) retire() {
	if s.readErr != nil && s.ctx.Err() != nil && s.open() {
		delete(s.conn.streams, s.id)
		<-s.conn.slots
	}
}

func (s *muxStream) Read(p []byte) (n int, err error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for len(s.unread) == 0 && s.readErr == nil && !s.readBy.passed {
		s.changed.Wait()
	}
	if s.readBy.passed {
		return 0, os.ErrDeadlineExceeded
	} else if len(s.unread) == 0 {
		return 0, s.readErr
	}
	n = copy(p, s.unread[0][s.offset:])
	if s.offset += n; s.offset == len(s.unread[0]) {
		freeBlock(s.unread[0])
		s.unread[0], s.unread, s.offset = nil, s.unread[1:], 0
	}
	if s.owed += n; s.owed >= muxWindow/4 && s.readErr == nil {
		s.conn.send(segmentCredit, s.id, s.owed)
		s.window, s.owed = s.window+s.owed, 0
	}
	return n, nil
}

func (s *muxStream) Write(p []byte) (int, error) { return s.write(p, false) }

func (s *muxStream) Queue(p []byte) error {
	_, err := s.write(p, true)
	return err
}

// write puts what it can straight in the connection's queue. The rest waits there in the caller's hands, or if ahead, as a copy.
func (s *muxStream) write(p []byte, ahead bool) (n int, err error) {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	for n < len(p) {
		size := min(len(p)-n, s.credit, maxSegment, c.maxQueued)
		switch {
		case s.closing || s.ctx.Err() != nil:
			return n, cmp.Or(context.Cause(s.ctx), errClosed)
		case s.writeBy.passed:
			return n, os.ErrDeadlineExceeded
		case size == 0:
			s.changed.Wait()
			continue
		case s.pending.Len() == 0 && len(c.out) < c.maxQueued:
			c.send(segmentData, s.id, size, p[n:n+size]...)
		case ahead:
			s.pending.Write(p[n : n+size])
			s.await()
		default:
			s.await()
			s.changed.Wait()
			continue
		}
		n, s.credit = n+size, s.credit-size
	}
	return n, nil
}

// await has the connection call advance once its queue is empty.
func (s *muxStream) await() {
	if !s.waits {
		s.waits, s.conn.waiting = true, append(s.conn.waiting, s)
	}
}

// advance queues one segment of what is pending, so that streams take turns.
func (s *muxStream) advance() {
	s.waits = false
	s.changed.Broadcast()
	if part := s.pending.Next(min(maxSegment, s.conn.maxQueued)); len(part) > 0 {
		s.conn.send(segmentData, s.id, len(part), part...)
	}
	s.finish()
}

// finish closes or ends the stream, if that has been asked for and nothing is pending.
func (s *muxStream) finish() {
	if s.pending.Len() > 0 {
		s.await()
		return
	}
	if s.closing && s.ctx.Err() == nil {
		s.conn.send(segmentClose, s.id, 0)
		s.cancel(errClosed)
		s.retire()
	}
	if s.ending { // Segments keep their order, so the peer has the whole stream before it hears of this.
		s.reset(Abandoned)
	}
}

func (s *muxStream) Close() error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.closing = true
	s.finish()
	return nil
}

func (s *muxStream) End() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.closing, s.ending = true, true
	s.finish()
}

func (s *muxStream) Reset(reason Reason) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.reset(reason)
}

func (s *muxStream) reset(reason Reason) {
	if s.open() {
		s.conn.send(segmentReset, s.id, int(reason))
	}
	s.unread, s.offset, s.readErr = nil, 0, reason
	s.fail(reason)
	s.readBy.stop()
	s.writeBy.stop()
}

func (s *muxStream) Context() context.Context { return s.ctx }

func (s *muxStream) Abandoned() bool { return errors.Is(context.Cause(s.ctx), Abandoned) }

func (*muxStream) Yield() {}

func (s *muxStream) SetReadDeadline(t time.Time) error { return s.readBy.set(s, t) }

func (s *muxStream) SetWriteDeadline(t time.Time) error { return s.writeBy.set(s, t) }

type deadline struct {
	timer  *time.Timer
	passed bool
}

func (d *deadline) set(s *muxStream, t time.Time) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if d.stop(); t.IsZero() {
		return nil
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(t), func() {
		s.conn.mu.Lock()
		defer s.conn.mu.Unlock()
		d.passed = d.passed || d.timer == timer
		s.changed.Broadcast()
	})
	d.timer = timer
	return nil
}

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{}
}
