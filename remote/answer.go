package remote

import (
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// An answer is the part of a query step's reply that has arrived.
type answer struct {
	step     *Step
	receiver *protocol.Receiver
	stats    StepStats
	settled  bool
}

// settle notes that a step is known to have run.
func (x *exchange) settle(a *answer) {
	if !a.settled {
		a.settled = true
		x.ended++
	}
}

func (x *exchange) receive() error {
	in := protocol.NewReader(x.stream)
	defer in.Release()
	in.Meter = &x.conn.down
	var a answer
	for next := 0; ; {
		f, err := in.Next()
		if err != nil {
			return x.conn.lost(err)
		}
		a.stats.Received += int64(f.Size)
		if f.Kind == protocol.KindError {
			x.refused = true
			return x.conn.refusal(f, x.catalog)
		}
		x.noteAnswer()
		if f.Kind == protocol.KindCatalog {
			if x.catalog, err = x.session.client.receiveCatalog(x.conn.boot, f); err != nil {
				return x.conn.lost(err)
			}
			x.session.update(x.tx, func() { x.tx.catalog = x.catalog })
			continue
		}
		if f.Kind == protocol.KindChanges {
			if err := x.conn.hear(f); err != nil {
				return x.conn.lost(err)
			}
			continue
		}
		for steps := x.issued(); a.step == nil && next < len(steps); next++ {
			if steps[next].from == nil {
				a.step = steps[next]
			}
		}
		if a.step == nil || f.Step != a.step.index {
			return x.conn.lost(protocol.ErrMalformed)
		}
		if err := x.take(&a, f); err != nil {
			return err
		}
		if f.Kind == protocol.KindEnd {
			if a.step.last {
				return nil
			}
			a = answer{}
		}
	}
}

func (x *exchange) noteAnswer() {
	if !x.answered {
		x.answered = true
		x.session.update(x.tx, func() { x.tx.Begin = false })
	}
}

// take applies one frame of a step's answer.
func (x *exchange) take(a *answer, f protocol.Frame) (err error) {
	switch {
	case f.Kind == protocol.KindColumns && a.receiver == nil && a.step.into != nil:
		var columns protocol.Columns
		if err := f.Decode(&columns); err != nil {
			return x.conn.lost(err)
		}
		if x.header.Write { // Its rows come after it has taken effect.
			x.settle(a)
		}
		if a.receiver, err = protocol.NewReceiver(a.step.into, columns); err == nil && a.step.reuse != nil {
			a.receiver.Recorder = duck.NewRecorder(columns, a.step.reuse.Admit)
		}
		return err
	case f.Kind == protocol.KindBatch && a.receiver != nil:
		rows, err := a.receiver.Receive(x.ctx, f)
		a.stats.Rows += rows
		a.step.rows.Store(a.stats.Rows)
		a.step.bytes.Store(a.stats.Received)
		return err
	case f.Kind == protocol.KindEnd:
		var end protocol.End
		if err := f.Decode(&end); err != nil {
			return x.conn.lost(err)
		}
		return x.end(a, end)
	}
	return x.conn.lost(protocol.ErrMalformed)
}

// end finishes a step that has succeeded.
func (x *exchange) end(a *answer, end protocol.End) error {
	step := a.step
	stats := StepStats{Sent: int64(len(step.frame)), Received: a.stats.Received, Rows: end.Rows, Changed: end.Changed, SiteTime: end.Elapsed, Unchanged: end.Unchanged}
	if end.Lineage.Boot != 0 {
		stats.Lineage = &Lineage{end.Lineage, x.session.client}
	}
	switch {
	case step.into == nil:
	case end.Unchanged && a.receiver == nil && step.reuse != nil && step.reuse.Rows != nil:
		stats.Rows, _ = step.reuse.Rows.Len()
		if err := step.reuse.Rows.CopyTo(step.into); err != nil {
			return err
		}
	case end.Unchanged || a.receiver == nil || end.Rows != a.stats.Rows:
		return x.conn.lost(protocol.ErrMalformed)
	case a.receiver.Recorder != nil:
		step.recorded = a.receiver.Recorder.Finish()
	}
	x.settle(a)
	x.conn.noteUpRate(end)
	x.noteHeld(step)
	step.finish(stats, nil)
	return nil
}
