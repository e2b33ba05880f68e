package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// streamAfter is how long a query runs before a goroutine starts to send its rows beside it.
const streamAfter = time.Millisecond

// endLinger is how long a small batch waits for what follows it.
const endLinger = 10 * time.Millisecond

// A statement runs the steps of one stream, in order.
type statement struct {
	*request
	header protocol.Statement
	// ctx interrupts DuckDB. A client that only abandons a result does not end it in a user's transaction,
	// which an interrupt would abort.
	ctx    context.Context
	cancel context.CancelCauseFunc

	user  *userTx      // or else
	own   *transaction // one for this statement alone
	inbox inbox
	// inputs are those of the steps so far.
	inputs   map[int]*duck.Relation
	uploads  []*upload
	kept     reach // of the kept results together
	deferred []*step
}

func (r *request) statement(f protocol.Frame) (err error) {
	s := r.server
	st := &statement{request: r, inputs: map[int]*duck.Relation{}}
	if err := f.Decode(&st.header); err != nil {
		return err
	}
	defer func(start time.Time) { s.observe(r, start, err) }(time.Now())
	st.ctx, st.cancel = context.WithCancelCause(r.conn.Context())
	defer st.cancel(nil)
	st.inbox = inbox{statement: st, open: map[int]*upload{}}
	defer st.inbox.close()
	defer context.AfterFunc(r.stream.Context(), func() {
		if st.header.Tx.ID == 0 || !r.stream.Abandoned() {
			st.cancel(context.Cause(r.stream.Context()))
		}
	})()
	if limit := s.limits.StatementTime; limit > 0 {
		defer time.AfterFunc(limit, func() {
			st.cancel(duck.NewError(fmt.Sprintf("INTERRUPT Error: the statement was open for longer than the site's limit of %v", limit)))
		}).Stop()
	}
	defer context.AfterFunc(st.ctx, func() {
		// Unblock the stream, but leave time for the reason to reach a client that is reading.
		_, _ = r.stream.SetReadDeadline(time.Now()), r.stream.SetWriteDeadline(time.Now().Add(time.Second))
	})()
	if err = st.run(); err != nil && st.ctx.Err() != nil {
		if _, unsure := errors.AsType[unsureError](err); !unsure {
			err = context.Cause(st.ctx)
		}
	}
	return err
}

func (st *statement) run() (err error) {
	switch h := &st.header; {
	case h.Tx.ID != 0:
		if st.user, err = st.userTx(h.Tx); err != nil {
			return err
		}
		defer context.AfterFunc(st.user.ctx, func() { st.cancel(context.Cause(st.user.ctx)) })()
	case st.server.draining.Load():
		return errShuttingDown
	default:
		if st.own, err = st.server.engine.begin(st.scope, !h.Write || st.grant.ReadOnly); err != nil {
			return err
		}
		defer st.own.rollback()
	}
	if err := st.inTransaction(st.checkVersion); err != nil {
		return err
	}
	for {
		next, err := st.inbox.next()
		if errors.Is(err, io.EOF) {
			return errors.New("the statement has no last step")
		} else if err != nil {
			return err
		}
		if u := next.upload; u != nil {
			st.inputs[u.Input], st.uploads = u.relation, append(st.uploads, u)
			continue
		}
		if err := st.step(next); err != nil {
			return err
		}
		if err := st.flush(); err != nil || next.query.Last {
			return err
		}
	}
}

func (st *statement) inTransaction(f func(*transaction) error) error {
	if st.user != nil {
		return st.user.use(f)
	}
	return f(st.own)
}

func (st *statement) checkVersion(t *transaction) error {
	if v := st.header.CatalogVersion; v == 0 || v == t.catalog.version {
		return nil
	}
	st.addCatalog(t.catalog)
	return &protocol.Error{Code: protocol.CodeStale}
}

// step runs one query and answers it.
func (st *statement) step(s *step) error {
	start, index, q := time.Now(), s.index, &s.query
	var end protocol.End
	var held *duck.Relation
	err := st.inTransaction(func(t *transaction) (err error) {
		if end.Unchanged = st.unchanged(&q.Known); end.Unchanged {
			end.Lineage = q.Known
			return nil
		}
		end.Lineage = st.track(t, q)
		if end.Unchanged = q.Lazy && q.To == protocol.ToInput && end.Lineage.Boot != 0; end.Unchanged {
			st.deferred = append(st.deferred, s)
			return nil
		}
		if err := st.runDeferred(t); err != nil {
			return err
		}
		wasSuspect := t.suspect
		t.suspect = true
		if held, err = st.execute(t, index, q, &end); err != nil {
			return err
		}
		t.suspect = wasSuspect
		if q.Last && st.own != nil && st.header.Write {
			for _, u := range st.uploads { // A client that has not sent everything knows that nothing is committed.
				u.relation.Spool()
				if err := u.relation.Wait(st.ctx); err != nil {
					return err
				}
			}
			return st.commit(t, st.header.WriteNumber, end.Changed)
		}
		return nil
	})
	for _, u := range st.uploads { // The answer tells the client that these are held.
		if len(u.Digest) > 0 && u.relation.Size() <= protocol.MaxHeldUpload && err == nil {
			_ = u.relation.Wait(st.ctx) // If it fails, the client finds out when it next leaves it out.
		}
	}
	switch {
	case err != nil:
		return st.foreignFailure(q, err)
	case end.Unchanged:
	case q.To == protocol.ToInput:
		end.Rows, _ = held.Len()
		st.inputs[q.Input] = held
		if err := st.inbox.hold(held); err != nil && !q.Last {
			return err
		}
	case held != nil:
		if end.Rows, err = st.send(index, held); err != nil {
			return unsureError{err}
		}
	}
	end.Elapsed, end.Rate = time.Since(start), int64(st.up.Rate())
	st.add(protocol.KindEnd, index, &end)
	return nil
}

// execute runs q. A read's rows go to the client meanwhile; any others are returned.
func (st *statement) execute(t *transaction, index int, q *protocol.Query, end *protocol.End) (held *duck.Relation, err error) {
	defer t.worker.ClearInputs()
	p, err := st.prepare(t, q)
	if err != nil {
		return nil, err
	}
	if p.Stmt != nil && !p.cached {
		defer p.Close()
	}
	if q.To == protocol.ToClient && !st.header.Write {
		end.Rows, end.Changed, err = st.runStreaming(t.worker, p, index, q)
	} else {
		if q.To != protocol.ToNowhere {
			held = duck.NewRelation(duck.Options{})
		}
		end.Changed, err = st.runPrepared(t.worker, p, q, held)
	}
	if err != nil || p.class != classDDL || st.user == nil {
		return held, err
	}
	catalog, err := t.engine.describe(st.ctx, t.worker, newVersion(), t.catalog.guard)
	if err == nil {
		t.catalog = catalog
		st.addCatalog(catalog)
	}
	return held, err
}

// prepare checks and binds q, while its uploads arrive.
func (st *statement) prepare(t *transaction, q *protocol.Query) (*prepared, error) {
	w := t.worker
	if err := w.configure(st.ctx, &st.header); err != nil {
		return nil, err
	}
	p, err := w.check(st.ctx, q.SQL, t.catalog)
	if err != nil {
		return nil, err
	}
	if st.grant.ReadOnly && p.class != classRead {
		return nil, refusal("the token is read-only")
	}
	if err := st.awaitUploads(q); err != nil {
		return nil, err
	}
	for n, r := range st.inputs {
		w.SetInput(n, r)
	}
	if p.class == classDDL {
		t.ddl = true
		t.engine.noteDDL(q.SQL)
	}
	if t.engine.foreign != nil {
		return st.prepareForeign(t, q, p)
	}
	if len(q.Args) == 0 && !p.marks && (p.class == classWrite || q.Fragment) { // These need no preparing, which would plan them twice.
		return p, nil
	}
	return p, w.prepare(st.ctx, q.SQL, p)
}

// awaitUploads waits for the uploads that the query had better not read as they arrive.
func (st *statement) awaitUploads(q *protocol.Query) error {
	var arriving []*duck.Relation
	for _, u := range st.uploads {
		// Without a row count the plan could be bad, and an abandoned upload would abort a user's transaction.
		if !u.Exact && !u.Once || st.user != nil && !st.header.Write {
			if err := u.relation.Wait(st.ctx); err != nil {
				return err
			}
		}
		if _, complete := u.relation.Len(); !complete {
			arriving = append(arriving, u.relation)
		}
	}
	if len(arriving) == 1 && q.Last { // Holding it back can block nothing else on the stream.
		arriving[0].Throttle()
	}
	return nil
}

// runStreaming runs a read and sends its rows as they come. A quick one needs no second goroutine.
func (st *statement) runStreaming(w *worker, p *prepared, index int, q *protocol.Query) (rows, changed int64, err error) {
	result := duck.NewRelation(duck.Options{Once: true})
	var sendErr error
	sent := make(chan struct{})
	send := func() {
		defer close(sent)
		defer func() { result.Finish(sendErr) }()
		defer st.server.recoverInto(&sendErr)
		rows, sendErr = st.send(index, result)
	}
	sender := time.AfterFunc(streamAfter, send)
	changed, err = st.runPrepared(w, p, q, result)
	if sender.Stop() {
		send()
	}
	<-sent
	return rows, changed, cmp.Or(err, sendErr)
}

// runPrepared turns duckdb-go's panic at an argument of the wrong type into an error.
func (st *statement) runPrepared(w *worker, p *prepared, q *protocol.Query, into *duck.Relation) (changed int64, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if err = fmt.Errorf("could not bind the arguments: %v", cause); into != nil {
				into.Finish(err)
			}
		}
	}()
	if p.Stmt == nil && p.class == classWrite {
		return w.RunWhole(st.ctx, q.SQL, into)
	} else if p.Stmt == nil {
		return 0, w.RunFragment(st.ctx, q.SQL, into)
	}
	return w.RunStmt(st.ctx, p.Stmt, q.Args, into)
}

// send writes a relation's columns and rows.
func (st *statement) send(index int, result *duck.Relation) (rows int64, err error) {
	columns, err := result.Columns(st.ctx)
	if err != nil {
		return 0, err
	}
	st.add(protocol.KindColumns, index, (*protocol.Columns)(&columns))
	reader, err := result.NewReader()
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	return protocol.SendBatches(st.ctx, reader, index, st.header.Packed, func(frame []byte, _ int64) error {
		// A few rows leave together with their End, or a client that reads just one would not see it to cache them.
		if err := st.addFrame(frame, st.header.Packed); err != nil || len(st.out) == 0 || reader.Ready(endLinger) {
			return err
		}
		return st.flush()
	})
}
