package duck

import (
	"context"
	"database/sql/driver"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// A Conn is a duckdb-go connection that can read and fill relations. It runs one statement at a time.
type Conn struct {
	*duckdb.Conn
	raw      mapping.Connection
	id       identity
	fragment *duckdb.Stmt

	mu        sync.Mutex
	ctx       context.Context // of the innermost Do
	failure   error           // of a table function, during that Do
	inputs    map[int]*Relation
	functions map[string]BindFunc
}

// conns finds the Conn on which a table function is being bound.
var conns sync.Map

// Wrap takes over c, which must not be in a transaction.
func Wrap(c *duckdb.Conn) (*Conn, error) {
	w := &Conn{Conn: c, raw: rawConn(c), ctx: context.Background(), inputs: map[int]*Relation{}, functions: map[string]BindFunc{}}
	var ctx mapping.ClientContext
	mapping.ConnectionGetClientContext(w.raw, &ctx)
	w.id = identify(ctx)
	if err := w.register(InputFunction, mapping.TypeInteger, 1, w.bindInput); err != nil {
		return nil, err
	}
	conns.Store(w.id, w)
	return w, nil
}

// Close closes the duckdb-go connection too.
func (c *Conn) Close() error {
	conns.CompareAndDelete(c.id, c)
	if c.fragment != nil {
		_ = c.fragment.Close() // It cannot fail.
		c.fragment = nil
	}
	return c.Conn.Close()
}

// Do runs f, which uses the connection. Table functions see ctx meanwhile, and if one of them fails the
// statement, Do returns its error in place of DuckDB's, which keeps only the text.
func (c *Conn) Do(ctx context.Context, f func() error) (err error) {
	c.mu.Lock()
	outerCtx, outerFailure := c.ctx, c.failure
	c.ctx, c.failure = ctx, nil
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if err != nil && c.failure != nil && strings.Contains(err.Error(), stashMark) {
			err = c.failure
		}
		c.ctx, c.failure = outerCtx, outerFailure
	}()
	return f()
}

const stashMark = "hybridduck table function: "

// stash keeps err for Do and returns the text to give DuckDB.
func (c *Conn) stash(err error) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil {
		c.failure = err
	}
	return stashMark + strings.ToValidUTF8(err.Error(), "?")
}

func (c *Conn) context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ctx
}

// Run runs one statement, streams its rows into a relation and finishes that with the error it returns.
// A nil relation discards the rows. If the consumer finishes the relation, Run stops at the next chunk,
// which an open transaction survives; the end of ctx interrupts the statement, which aborts it.
func (c *Conn) Run(ctx context.Context, sql string, args []driver.NamedValue, into *Relation) (changed int64, err error) {
	stmt, err := c.PrepareStmt(ctx, sql)
	if err != nil {
		if into != nil {
			into.Finish(err)
		}
		return 0, err
	}
	defer stmt.Close()
	return c.RunStmt(ctx, stmt, args, into)
}

// RunFragment is Run for one SELECT that has no parameters and no PIVOT, and whose column names do not
// matter: repeated ones are changed. DuckDB plans a prepared statement twice, and this one once.
func (c *Conn) RunFragment(ctx context.Context, sql string, into *Relation) (err error) {
	if c.fragment == nil {
		if c.fragment, err = c.PrepareStmt(ctx, "FROM system.main.query($1)"); err != nil {
			if into != nil {
				into.Finish(err)
			}
			return err
		}
	}
	_, err = c.RunStmt(ctx, c.fragment, []driver.NamedValue{{Ordinal: 1, Value: sql}}, into)
	return err
}

// RunWhole is Run for a statement with no parameters that DuckDB does not expand, as it does PIVOT. It
// plans once, and the rows come only when DuckDB has them all.
func (c *Conn) RunWhole(ctx context.Context, sql string, into *Relation) (changed int64, err error) {
	err = c.interruptible(ctx, func() error {
		defer shareContext(c.Conn, ctx)()
		var result mapping.Result
		defer mapping.DestroyResult(&result)
		if mapping.Query(c.raw, sql, &result) == mapping.StateError {
			return NewError(mapping.ResultError(&result))
		}
		changed = int64(mapping.RowsChanged(&result))
		return drain(ctx, &result, into)
	})
	if into != nil {
		into.Finish(err)
	}
	return changed, err
}

// PrepareStmt is duckdb-go's PrepareContext under Do, and can be interrupted. DuckDB turns some
// statements, such as PIVOT, into several; all but the last are run here.
func (c *Conn) PrepareStmt(ctx context.Context, sql string) (*duckdb.Stmt, error) {
	var stmt driver.Stmt
	err := c.interruptible(ctx, func() (err error) {
		stmt, err = c.PrepareContext(ctx, sql)
		return err
	})
	if err != nil {
		return nil, err
	}
	return stmt.(*duckdb.Stmt), nil
}

// RunStmt is Run for a statement prepared on this connection.
func (c *Conn) RunStmt(ctx context.Context, stmt *duckdb.Stmt, args []driver.NamedValue, into *Relation) (changed int64, err error) {
	err = c.interruptible(ctx, func() error {
		mapping.ClearBindings(rawStmt(stmt)) // Else the last run's values would decide the parameters' types.
		if err := stmt.Bind(args); err != nil {
			return err
		}
		defer shareContext(c.Conn, ctx)()
		changed, err = execute(ctx, rawStmt(stmt), into)
		return err
	})
	if into != nil {
		into.Finish(err)
	}
	return changed, err
}

// Values runs a small query and returns its rows.
func (c *Conn) Values(ctx context.Context, sql string, args ...any) ([][]driver.Value, error) {
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	result := NewRelation(Options{})
	if _, err := c.Run(ctx, sql, named, result); err != nil {
		return nil, err
	}
	return result.Values(ctx)
}

// interruptible is Do, with DuckDB interrupted once ctx ends.
func (c *Conn) interruptible(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if ctx.Done() != nil {
		done, stopped := make(chan struct{}), make(chan struct{})
		stop := context.AfterFunc(ctx, func() {
			defer close(stopped)
			for { // DuckDB clears the flag as each phase of a statement starts.
				mapping.Interrupt(c.raw)
				select {
				case <-done:
					return
				case <-time.After(5 * time.Millisecond):
				}
			}
		})
		defer func() {
			if !stop() {
				close(done)
				<-stopped
			}
		}()
	}
	err := c.Do(ctx, f)
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return errors.Join(ctx.Err(), err)
	}
	return err
}

func execute(ctx context.Context, stmt mapping.PreparedStatement, into *Relation) (changed int64, err error) {
	start := mapping.PendingPrepared
	if mapping.PreparedStatementType(stmt) == mapping.StatementTypeSelect && (into == nil || into.once) {
		start = pendingStreaming
	}
	var pending mapping.PendingResult
	defer mapping.DestroyPending(&pending)
	if start(stmt, &pending) == mapping.StateError {
		return 0, NewError(mapping.PendingError(pending))
	}
	if err := work(pending); err != nil {
		return 0, err
	}
	var result mapping.Result
	defer mapping.DestroyResult(&result)
	if mapping.ExecutePending(pending, &result) == mapping.StateError {
		return 0, NewError(mapping.ResultError(&result))
	}
	changed = int64(mapping.RowsChanged(&result))
	return changed, drain(ctx, &result, into)
}

// patience is how long a connection's thread looks for work before it starts to pause.
const patience = 2 * time.Millisecond

// work runs a statement's tasks until its result is ready. DuckDB's own loop spins while another thread has the
// only task, and so takes a core from whatever that task is waiting for.
func work(pending mapping.PendingResult) error {
	var idleSince time.Time
	for {
		switch mapping.PendingExecuteTask(pending) {
		case mapping.PendingStateResultReady:
			return nil
		case mapping.PendingStateError:
			return NewError(mapping.PendingError(pending))
		case mapping.PendingStateResultNotReady:
			idleSince = time.Time{}
		default:
			if idleSince.IsZero() {
				idleSince = time.Now()
			} else if time.Since(idleSince) > patience {
				time.Sleep(patience / 10)
			}
		}
	}
}

func drain(ctx context.Context, result *mapping.Result, into *Relation) error {
	var s *shape
	if into != nil {
		columns, err := resultColumns(result)
		if err != nil {
			return err
		}
		if s, err = into.declare(columns); err != nil {
			return err
		}
	}
	e := exporter{recycled: into != nil && into.once}
	emit := func(batch arrow.RecordBatch) error {
		open, err := into.push(ctx, batch, e.slab)
		if err == nil && !open {
			if err = into.Wait(ctx); err == nil {
				err = ErrAbandoned
			}
		}
		return err
	}
	for {
		chunk := mapping.FetchChunk(*result)
		if chunk.Ptr == nil { // The end, or an error.
			if msg := mapping.ResultError(result); msg != "" {
				return NewError(msg)
			}
			return nil
		}
		err := ctx.Err()
		if err == nil && into != nil {
			err = e.rows(chunk, span{0, int(mapping.DataChunkGetSize(chunk))}, s, emit)
		}
		mapping.DestroyDataChunk(&chunk)
		if err != nil {
			return err
		}
	}
}

func resultColumns(result *mapping.Result) ([]Column, error) {
	columns := make([]Column, mapping.ColumnCount(result))
	for i := range columns {
		text, err := typeText(mapping.ColumnLogicalType(result, mapping.IdxT(i)))
		if err != nil {
			return nil, err
		}
		columns[i] = Column{mapping.ColumnName(result, mapping.IdxT(i)), text}
	}
	return columns, nil
}

// Split parses sql and returns how many statements DuckDB makes of it. It runs none, but
// it does expand PRAGMAs, some of which read files.
func (c *Conn) Split(sql string) (int, error) {
	var statements mapping.ExtractedStatements
	defer mapping.DestroyExtracted(&statements)
	n := mapping.ExtractStatements(c.raw, sql, &statements)
	if msg := mapping.ExtractStatementsError(statements); n == 0 && msg != "" {
		return 0, NewError(msg)
	}
	return int(n), nil
}
