package remote

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// A Statement is a sequence of steps that the site runs in order, in one snapshot. Issuing a step never
// waits. After a step fails, the later ones fail with the same error. It is safe for concurrent use.
type Statement struct {
	session *Session
	tx      *transaction // nil outside a user's transaction
	header  protocol.Statement
	ctx     context.Context
	cancel  context.CancelCauseFunc
	wake    chan struct{} // a step has been issued

	mu    sync.Mutex
	steps []*Step
	last  bool  // the Last step has been issued
	err   error // why the statement is over
}

// A Query is one SQL statement, which may read the inputs of earlier steps as hybridduck_input(N).
type Query struct {
	SQL string
	// Args bind as duckdb-go would bind them.
	Args []driver.NamedValue
	// Last says that no step follows. A write outside a transaction commits with it.
	Last bool
	// Fragment promises a SELECT with no arguments and no PIVOT, whose column names do not matter.
	// The site then plans it once instead of twice.
	Fragment bool
	// Lazy lets the site put off a Keep until a later query has to run. Its errors are then that query's.
	Lazy bool
	// Reuse, if set, ties a Query to a cache.
	Reuse *Reuse
}

// Reuse offers the site an earlier result of the same query, and asks for a copy of a new one.
type Reuse struct {
	// Rows, if set, are the answer as long as Lineage stands.
	Rows    *duck.Relation
	Lineage *Lineage
	// Admit is asked before each batch is added to the copy.
	Admit func(size int64) bool
	// Done runs once, before the step is seen to end. rows is nil unless a whole new result was admitted.
	Done func(stats StepStats, rows *duck.Relation)
}

// A Step is an upload or a query that has been issued.
type Step struct {
	index  int
	input  int
	from   *duck.Relation // of an upload
	into   *duck.Relation // of a query
	frame  []byte         // of a query
	last   bool
	reuse  *Reuse
	digest duck.Digest // of an upload that the site may hold

	recorded    *duck.Relation // set just before a success
	rows, bytes atomic.Int64

	once  sync.Once
	done  chan struct{}
	stats StepStats
	err   error
}

// StepStats describe a finished step.
type StepStats struct {
	// Sent and Received count bytes of frames.
	Sent, Received int64
	Rows, Changed  int64
	// SiteTime is how long the site took, including waits for uploads and for a slow reader.
	SiteTime time.Duration
	// Lineage is nil if the result cannot be reused: it is a write's, a transaction's, or may vary.
	Lineage *Lineage
	// Unchanged says that the step cost nothing: the client had the result, the site had the upload, or a Keep was put off.
	Unchanged bool
}

// Wait returns when the step has ended. An upload ends when its last row has been handed to the link.
func (s *Step) Wait(ctx context.Context) (StepStats, error) {
	select {
	case <-s.done:
	case <-ctx.Done():
		// If ctx is the statement's, the step is about to end with an error that says more.
		select {
		case <-s.done:
		case <-time.After(20 * time.Millisecond):
			return StepStats{}, ctx.Err()
		}
	}
	return s.stats, s.err
}

// Progress tells how many rows and bytes have crossed, and how many rows are expected, or zero.
func (s *Step) Progress() (rows, expected, bytes int64) {
	if r := cmp.Or(s.from, s.into); r != nil {
		expected, _ = r.Cardinality()
	}
	return s.rows.Load(), expected, s.bytes.Load()
}

// Replay fills into with an earlier result, and returns a step that has ended without a site.
func Replay(rows *duck.Relation, lineage *Lineage, into *duck.Relation) *Step {
	s := &Step{into: into, done: make(chan struct{})}
	count, _ := rows.Len()
	s.finish(StepStats{Rows: count, Lineage: lineage, Unchanged: true}, rows.CopyTo(into))
	return s
}

func (s *Step) finish(stats StepStats, err error) {
	s.once.Do(func() {
		if s.stats, s.err = stats, err; s.reuse != nil {
			s.reuse.Done(stats, s.recorded)
		}
		if s.into != nil {
			s.into.Finish(err)
		}
		close(s.done)
	})
}

// Upload sends r as input n. r may still be filling; its failure fails the statement.
func (st *Statement) Upload(n int, r *duck.Relation) *Step {
	return st.UploadHeld(n, r, duck.Digest{})
}

// UploadHeld is Upload for a relation with the given digest. The site holds it for a while, during
// which it is not sent again.
func (st *Statement) UploadHeld(n int, r *duck.Relation, digest duck.Digest) *Step {
	return st.issue(&Step{input: n, from: r, digest: digest}, nil)
}

// Keep runs q and keeps its result on the site as input n.
func (st *Statement) Keep(n int, q Query) *Step {
	return st.issue(&Step{}, &protocol.Query{SQL: q.SQL, Args: q.Args, Last: q.Last, Fragment: q.Fragment, Lazy: q.Lazy, To: protocol.ToInput, Input: n})
}

// Query runs q and streams its rows into a relation, which is always finished. Nil discards the rows.
// Results arrive in order, so issuing a later step spools this one.
func (st *Statement) Query(q Query, into *duck.Relation) *Step {
	m := &protocol.Query{SQL: q.SQL, Args: q.Args, Last: q.Last, Fragment: q.Fragment}
	if into == nil {
		m.To = protocol.ToNowhere
	}
	if q.Reuse != nil && q.Reuse.Rows != nil && into != nil {
		m.Known = q.Reuse.Lineage.Lineage
	}
	return st.issue(&Step{into: into, reuse: q.Reuse}, m)
}

// Close abandons what has not ended, without waiting. A user's transaction survives it.
func (st *Statement) Close() { st.cancel(errStatementClosed) }

func (st *Statement) issue(step *Step, q *protocol.Query) *Step {
	st.spool()
	step.done = make(chan struct{})
	st.mu.Lock()
	defer st.mu.Unlock()
	step.index = len(st.steps)
	err := st.err
	switch {
	case st.last && (err == nil || errors.Is(err, errStatementClosed)):
		step.finish(StepStats{}, unsentError{errors.New("hybridduck: a step follows the last")})
		return step
	case err != nil:
	case step.index == protocol.MaxSteps:
		err = fmt.Errorf("hybridduck: a statement may have at most %d steps", protocol.MaxSteps)
	case q != nil:
		step.last = q.Last
		step.frame, err = protocol.Append(nil, protocol.KindQuery, step.index, q, st.session.client.Link().Up < packBelow)
	}
	if err != nil {
		st.err = err
		st.cancel(err)
		step.finish(StepStats{}, err)
		return step
	}
	st.steps, st.last = append(st.steps, step), step.last
	select {
	case st.wake <- struct{}{}:
	default:
	}
	return step
}

// issued returns the steps so far.
func (st *Statement) issued() []*Step {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.steps
}

func (st *Statement) spool() {
	if steps := st.issued(); len(steps) > 0 && steps[len(steps)-1].into != nil {
		steps[len(steps)-1].into.Spool()
	}
}

// run sees the statement through. If its connection dies before any answer, it is sent once more,
// but only when that cannot make a write happen twice.
func (st *Statement) run(conn *connection) {
	client := st.session.client
	defer context.AfterFunc(client.ctx, func() { st.cancel(errClientClosed) })()
	for again := st.tx == nil; ; again = false {
		x := newExchange(st, conn)
		err := x.run()
		if x.inDoubt(err) {
			err = x.resolve(err)
		}
		if again && x.repeatable(err) {
			if conn, err = client.connect(st.ctx); err == nil {
				continue
			}
			err = errors.Unwrap(err) // Something was sent.
		}
		st.finish(err, x.cutOff(err))
		return
	}
}

// finish ends the statement and its remaining steps. Nil means that the Last step succeeded.
func (st *Statement) finish(err error, cutOff bool) {
	st.session.update(st.tx, func() {
		delete(st.tx.open, st)
		if cutOff && st.header.Write {
			st.tx.doomed = err
		}
	})
	st.mu.Lock()
	st.err = err
	steps := st.steps
	st.mu.Unlock()
	for _, step := range steps {
		step.finish(StepStats{}, err)
	}
	st.cancel(errStatementClosed)
}
