package remote

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

// An exchange is one attempt at a statement, on one stream. One goroutine sends, one more for each
// upload encodes, and run receives.
type exchange struct {
	*Statement
	conn     *connection
	header   protocol.Statement
	stream   transport.Stream
	ctx      context.Context
	fail     context.CancelCauseFunc
	routines sync.WaitGroup

	uploads chan uploadFrame
	sent    atomic.Int64 // query steps, counted just before they are written
	allSent atomic.Bool  // the site may have all that it needs to commit

	answered bool     // a step has had some of its answer
	ended    int64    // query steps known to have run
	refused  bool     // the site sent an error
	catalog  *Catalog // the last that the site sent
}

// An uploadFrame is lent to the sender until written is signalled. The last of an upload is marked.
type uploadFrame struct {
	frame        []byte
	written      chan<- struct{}
	packed, last bool
}

func newExchange(st *Statement, conn *connection) *exchange {
	x := &exchange{Statement: st, conn: conn, header: st.header, uploads: make(chan uploadFrame)}
	x.header.Packed = conn.link().Down < packBelow
	if st.header.Write && st.tx == nil {
		x.header.WriteNumber = conn.writes.Add(1)
	}
	x.ctx, x.fail = context.WithCancelCause(st.ctx)
	return x
}

// run returns nil after the End of the Last step.
func (x *exchange) run() (err error) {
	defer x.fail(nil)
	x.conn.users.Add(1)
	defer x.conn.users.Add(-1)
	if x.stream, err = x.conn.openStream(x.ctx); err != nil {
		if x.ctx.Err() != nil {
			return unsentError{x.cause()}
		}
		return err
	}
	stop := context.AfterFunc(x.ctx, x.reset)
	x.routines.Go(x.send)
	err = x.receive()
	if err != nil && !x.refused && x.ctx.Err() != nil {
		err = x.cause()
	}
	if stop() {
		x.stream.Reset(transport.Abandoned)
	}
	x.fail(err)
	x.routines.Wait()
	return err
}

// cause says why the exchange was stopped, with the context's own error if its user did that.
func (x *exchange) cause() error {
	cause := context.Cause(x.ctx)
	if errors.Is(x.ctx.Err(), context.DeadlineExceeded) && !errors.Is(cause, context.DeadlineExceeded) {
		return errors.Join(x.ctx.Err(), cause)
	}
	return cause
}

func (x *exchange) reset() {
	if errors.Is(context.Cause(x.ctx), errStatementClosed) {
		x.stream.Reset(transport.Abandoned)
	} else {
		x.stream.Reset(transport.Cancelled)
	}
}

// cutOff reports whether a query may have run without the client hearing how it went.
func (x *exchange) cutOff(err error) bool {
	return err != nil && !x.refused && x.ended < x.sent.Load()
}

// inDoubt reports whether the site may have committed.
func (x *exchange) inDoubt(err error) bool {
	return x.header.WriteNumber != 0 && x.allSent.Load() && err != nil && !x.refused
}

// resolve finds out whether a write in doubt was committed.
func (x *exchange) resolve(err error) error {
	committed := fmt.Errorf("hybridduck: the write was committed, but its result was lost: %s", err.Error())
	switch known := !x.cutOff(err); {
	case known && isLost(err):
		return committed
	case known:
		return err
	case !isLost(err):
		return errors.Join(err, ErrOutcomeUnknown)
	}
	end, outcomeErr := x.session.client.outcome(x.Statement.ctx, x.conn, x.header.WriteNumber, err)
	if outcomeErr != nil {
		return outcomeErr
	}
	steps := x.issued()
	last := steps[len(steps)-1]
	if last.into != nil || x.ended < x.sent.Load()-1 {
		return committed
	}
	last.finish(StepStats{Changed: end.Changed}, nil)
	return nil
}

// repeatable reports whether the whole statement can be sent again after err.
func (x *exchange) repeatable(err error) bool {
	if x.answered || errors.Is(err, ErrOutcomeUnknown) || !isLost(err) && !errors.Is(err, errNotCommitted) {
		return false
	}
	for _, step := range x.issued() {
		if step.from != nil && step.from.Once() {
			return false
		}
	}
	return true
}

// send writes the steps as they are issued, ahead of the uploads' rows, so that the site can plan
// while those arrive. A failed write is left for receive to report.
func (x *exchange) send() {
	out, err := protocol.Append(nil, protocol.KindStatement, 0, &x.header, false)
	next, uploading, last := 0, 0, false
	for err == nil {
		steps := x.issued()
		for _, step := range steps[next:] {
			if step.from == nil {
				x.sent.Add(1)
				last = step.last
				out = append(out, step.frame...)
				continue
			}
			var started bool
			if out, started, err = x.startUpload(out, step); err != nil {
				x.fail(err)
				return
			} else if started {
				uploading++
			}
		}
		x.allSent.Store(last && uploading == 0)
		if next < len(steps) && x.stream.Queue(out) != nil {
			return
		}
		if next = len(steps); next > 0 {
			out = out[:0]
		}
		if x.allSent.Load() {
			_ = x.stream.Close()
			return
		}
		select {
		case <-x.wake:
		case u := <-x.uploads:
			if u.last {
				uploading--
				x.allSent.Store(last && uploading == 0)
			}
			writeErr := transport.Send(x.stream, u.frame, u.packed)
			if u.written <- struct{}{}; writeErr != nil {
				return
			}
		case <-x.ctx.Done():
			return
		}
	}
	x.fail(err)
}

// startUpload appends an upload's declaration to out, and starts encoding its rows unless the site holds them.
func (x *exchange) startUpload(out []byte, step *Step) (_ []byte, started bool, err error) {
	rows, exact := step.from.Cardinality()
	if !exact && x.sent.Load() > 0 { // Its columns may depend on the answer to an earlier step.
		if x.stream.Queue(out) != nil {
			<-x.ctx.Done()
		}
		out = out[:0]
	}
	columns, err := step.from.Columns(x.ctx)
	if err != nil {
		return nil, false, err
	}
	packed, before := x.conn.link().Up < packBelow, len(out)
	m := protocol.Upload{Input: step.input, Rows: rows, Exact: exact, Once: step.from.Once(), Relevant: step.from.Relevant(), Columns: make(protocol.Columns, len(columns))}
	for i, c := range columns {
		m.Columns[i].Type = c.Type
	}
	if step.digest != (duck.Digest{}) {
		m.Digest = step.digest[:]
		_, m.Held = x.conn.held.Get(step.digest)
	}
	if out, err = protocol.Append(out, protocol.KindUpload, step.index, &m, packed); err != nil {
		return nil, false, err
	}
	stats := StepStats{Sent: int64(len(out) - before)}
	if m.Held {
		stats.Rows, stats.Unchanged = rows, true
		step.finish(stats, nil)
		return out, false, nil
	}
	x.routines.Go(func() {
		if err := x.upload(step, packed, stats); err != nil {
			x.fail(err)
		}
	})
	return out, true, nil
}

func (x *exchange) upload(step *Step, packed bool, stats StepStats) error {
	reader, err := step.from.NewReader()
	if err != nil {
		return err
	}
	defer reader.Close()
	written := make(chan struct{}, 1)
	lend := func(frame []byte, last bool) error {
		select {
		case x.uploads <- uploadFrame{frame, written, packed, last}:
			<-written
			stats.Sent += int64(len(frame))
			step.bytes.Store(stats.Sent)
			return nil
		case <-x.ctx.Done():
			return x.ctx.Err()
		}
	}
	stats.Rows, err = protocol.SendBatches(x.ctx, reader, step.index, packed, func(frame []byte, rows int64) error {
		step.rows.Add(rows)
		return lend(frame, false)
	})
	if err != nil {
		return err
	}
	end, _ := protocol.Append(nil, protocol.KindEnd, step.index, &protocol.End{Rows: stats.Rows}, false)
	if err := lend(end, true); err != nil {
		return err
	}
	step.finish(stats, nil)
	return nil
}

// noteHeld expects the site to hold the uploads before a step that it has answered.
func (x *exchange) noteHeld(answered *Step) {
	for _, step := range x.issued()[:answered.index] {
		select {
		case <-step.done:
			if step.digest != (duck.Digest{}) {
				x.conn.held.Add(step.digest, struct{}{}, step.from.Size())
			}
		default:
		}
	}
}
