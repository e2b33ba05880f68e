package server

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// A step is a query, or the declaration of an upload.
type step struct {
	index  int
	query  protocol.Query
	upload *upload
}

type upload struct {
	protocol.Upload
	relation *duck.Relation
	receiver *protocol.Receiver
	rows     int64
}

// An inbox reads a statement's stream. From the first upload on it does so in a goroutine, so that
// rows arrive while queries run.
type inbox struct {
	statement *statement
	count     int             // steps read
	text      int             // their bytes
	open      map[int]*upload // by step

	steps chan *step // of the goroutine, which sets err before it closes them
	err   error

	mu   sync.Mutex
	held []*duck.Relation
	size int64 // of held, as counted in the server's total
}

// next waits for the next step.
func (b *inbox) next() (*step, error) {
	st := b.statement
	limit := st.server.limits.IdleTime
	defer time.AfterFunc(limit, func() {
		st.cancel(fmt.Errorf("the site ended the statement after it was idle for %v", limit))
	}).Stop()
	if b.steps != nil {
		if s, ok := <-b.steps; ok {
			return s, nil
		}
		return nil, b.err
	}
	s, err := b.read()
	if err == nil && s.upload != nil && !s.upload.Held {
		b.steps = make(chan *step, protocol.MaxSteps)
		go b.pump()
	}
	return s, err
}

func (b *inbox) pump() {
	defer close(b.steps)
	defer func() {
		for _, u := range b.open {
			u.relation.Finish(fmt.Errorf("an upload was cut off: %s", b.err.Error()))
		}
	}()
	defer b.statement.server.recoverInto(&b.err)
	for {
		var s *step
		if s, b.err = b.read(); b.err != nil {
			if _, refused := errors.AsType[*uploadError](b.err); refused {
				b.statement.cancel(b.err)
			}
			return
		}
		b.steps <- s
	}
}

// An uploadError is a fault in what was uploaded, as opposed to the end of the stream.
type uploadError struct{ error }

func (e *uploadError) Unwrap() error { return e.error }

// close stops the goroutine, and stops counting the inputs.
func (b *inbox) close() {
	if b.steps != nil {
		b.statement.cancel(nil)
		_ = b.statement.stream.SetReadDeadline(time.Now()) // It cannot fail.
		for range b.steps {                                //nolint:revive // It drains.
		}
	}
	b.statement.server.inputBytes.Add(-b.size)
}

// read takes in uploads' rows until it meets a step.
func (b *inbox) read() (*step, error) {
	for {
		f, err := b.statement.in.Next()
		if err != nil {
			return nil, err
		}
		b.statement.server.metrics.bytesReceived.Add(int64(f.Size))
		if f.Kind == protocol.KindQuery || f.Kind == protocol.KindUpload {
			return b.readStep(f)
		}
		if err := b.readRows(f); err != nil {
			return nil, &uploadError{err}
		}
	}
}

func (b *inbox) readStep(f protocol.Frame) (s *step, err error) {
	if b.text += len(f.Payload); f.Step != b.count || b.count == protocol.MaxSteps || b.text > 4*protocol.MaxMessage {
		return nil, errors.Join(protocol.ErrMalformed, errors.New("the steps are out of order, too many or too large"))
	}
	b.count++
	s = &step{index: f.Step}
	if f.Kind == protocol.KindQuery {
		if err := f.Decode(&s.query); err != nil || s.query.To <= protocol.ToInput {
			return s, err
		}
		return nil, protocol.ErrMalformed
	}
	u := new(upload)
	if err := f.Decode(&u.Upload); err != nil {
		return nil, err
	}
	if u.Held {
		var ok bool
		if u.relation, ok = b.statement.server.held.Get(b.heldKey(u)); !ok {
			return nil, &uploadError{&protocol.Error{Code: protocol.CodeNotHeld}}
		}
		s.upload = u
		return s, nil
	}
	u.relation = duck.NewRelation(duck.Options{Estimate: u.Rows, Relevant: u.Relevant, Once: u.Once})
	u.relation.Spool()
	if u.receiver, err = protocol.NewReceiver(u.relation, u.Columns); err != nil {
		return nil, err
	}
	s.upload, b.open[f.Step] = u, u
	return s, b.hold(u.relation)
}

func (b *inbox) readRows(f protocol.Frame) error {
	u := b.open[f.Step]
	switch {
	case u != nil && f.Kind == protocol.KindBatch:
		rows, err := u.receiver.Receive(b.statement.ctx, f)
		if u.rows += rows; err != nil {
			return err
		}
		return b.hold(nil)
	case u != nil && f.Kind == protocol.KindEnd:
		var end protocol.End
		if f.Decode(&end) != nil || end.Rows != u.rows {
			return errors.Join(io.ErrUnexpectedEOF, errors.New("an upload ended with rows missing"))
		}
		delete(b.open, f.Step)
		if len(u.Digest) > 0 && !u.Once {
			b.statement.server.held.Add(b.heldKey(u), u.relation, u.relation.Size())
		}
		u.relation.Finish(nil)
		return nil
	}
	return protocol.ErrMalformed
}

func (b *inbox) heldKey(u *upload) heldKey {
	key := heldKey{conn: b.statement.id}
	copy(key.digest[:], u.Digest)
	return key
}

// hold counts r, if not nil, among the statement's inputs, and checks the size of all statements' together.
func (b *inbox) hold(r *duck.Relation) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r != nil {
		b.held = append(b.held, r)
	}
	var size int64
	for _, r := range b.held {
		size += r.Held()
	}
	s, grown := b.statement.server, size-b.size
	if b.size = size; s.inputBytes.Add(grown) > s.limits.UploadBytes && grown > 0 {
		return duck.NewError(fmt.Sprintf("Out of Memory Error: the inputs of the open statements are over the site's limit of %d bytes", s.limits.UploadBytes))
	}
	return nil
}
