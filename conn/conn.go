package conn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
)

// A Conn is one connection of a Pool. Like any driver.Conn, it serves one goroutine at a time.
type Conn struct {
	pool     *Pool
	local    *duck.Conn
	socket   *socket           // that holds local; nil once closed
	sessions []*remote.Session // by site; nil until used

	settings settings
	names    *localNames
	state    connState
	tx       *transaction // the user's
	run      *run         // the statement in progress, until its rows are complete or closed
}

// connState is what the user's statements have left on the local connection.
type connState struct {
	marked      bool // some statement may have left something
	temporaries bool // some temporary object has been made
	tempMacros  bool
	seeded      bool // random follows a seed
	variables   map[string]bool
	prepared    map[string]preparedText
}

var (
	_ driver.ExecerContext      = (*Conn)(nil)
	_ driver.QueryerContext     = (*Conn)(nil)
	_ driver.ConnPrepareContext = (*Conn)(nil)
	_ driver.ConnBeginTx        = (*Conn)(nil)
	_ driver.NamedValueChecker  = (*Conn)(nil)
	_ driver.Pinger             = (*Conn)(nil)
	_ driver.Validator          = (*Conn)(nil)
	_ driver.SessionResetter    = (*Conn)(nil)
)

func (c *Conn) setUp(ctx context.Context) error {
	if err := c.useDatabase(ctx); err != nil {
		return err
	}
	if init := c.pool.options.Init; init != nil {
		return init(ctx, c)
	}
	return nil
}

// A request is one statement of the user's.
type request struct {
	*sqltext.Statement
	args       []driver.NamedValue
	wantRows   bool
	asRelation bool           // the rows are wanted as a relation
	given      *duck.Relation // the rows of givenInput
	prepared   *duckdb.Stmt   // the statement as the client prepared it earlier, if it is local
	preparing  *stmt          // set when the statement is only to be prepared
}

// A result is what a statement gives: rows in one of two forms, or else a count.
type result struct {
	rows     driver.Rows    // complete
	relation *duck.Relation // perhaps still filling
	changed  int64
}

func (r result) LastInsertId() (int64, error) { return 0, nil }

func (r result) RowsAffected() (int64, error) { return r.changed, nil }

// ExecContext runs a statement or a script. The arguments and the count are its last statement's.
func (c *Conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	res, err := c.script(ctx, query, args, false)
	if err != nil {
		return nil, err
	}
	return res, nil
}

// QueryContext runs a statement or a script. The arguments and the rows are its last statement's.
func (c *Conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	res, err := c.script(ctx, query, args, true)
	return res.rows, err
}

func (c *Conn) script(ctx context.Context, query string, args []driver.NamedValue, wantRows bool) (result, error) {
	resetStats(ctx)
	last, err := c.allButLast(ctx, query)
	if err != nil {
		return result{}, err
	}
	return c.execute(ctx, request{Statement: last, args: args, wantRows: wantRows})
}

func resetStats(ctx context.Context) {
	if stats := statsFrom(ctx); stats != nil {
		*stats = Stats{}
	}
}

// allButLast runs the statements of a script but for the last, which it returns.
func (c *Conn) allButLast(ctx context.Context, script string) (*sqltext.Statement, error) {
	statements := sqltext.Split(script)
	switch len(statements) {
	case 0:
		return sqltext.Parse(script), nil
	case 1:
		return statements[0], nil
	}
	c.settle()
	if _, err := c.local.Split(script); err != nil {
		return nil, err // A script with a syntax error runs no statement.
	}
	for _, st := range statements[:len(statements)-1] {
		if len(st.Params) > 0 && st.Verb != "prepare" {
			return nil, errors.New("hybridduck: only the last statement of a script can have parameters")
		}
		if _, err := c.execute(ctx, request{Statement: st}); err != nil {
			return nil, err
		}
	}
	return statements[len(statements)-1], nil
}

// maxAttempts bounds the retries of a statement while other clients keep changing a site's catalog.
const maxAttempts = 10

// execute runs one statement, and plans it again when it turns out that a catalog was out of date.
func (c *Conn) execute(ctx context.Context, req request) (result, error) {
	c.settle()
	var history attempts
	for {
		r, err := c.newRun(ctx, history)
		if err != nil {
			return result{}, err
		}
		res, err := r.perform(req)
		if err == nil {
			return res, nil
		}
		if err = r.recover(req, err); !errors.Is(err, errAgain) {
			return result{}, err
		}
		if history = r.history; history.count == maxAttempts {
			return result{}, fmt.Errorf("hybridduck: a site's catalog changed during each of %d attempts at the statement", maxAttempts)
		}
	}
}

// settle frees the connection from a statement whose rows are still open, by holding the rest of them in memory.
func (c *Conn) settle() {
	if r := c.run; r != nil {
		r.out.Spool()
		_ = r.end(r.out.Wait(r.ctx)) // The rows report it.
	}
}

// abandon ends a statement whose rows nobody will read.
func (c *Conn) abandon() {
	if c.run != nil {
		_ = c.run.closeRows()
	}
}

// CheckNamedValue accepts the arguments that duckdb-go does.
func (c *Conn) CheckNamedValue(v *driver.NamedValue) error { return c.local.CheckNamedValue(v) }

// Ping reaches every site.
func (c *Conn) Ping(ctx context.Context) error {
	return c.pool.eachSite(func(s *site) error {
		if _, err := c.pool.reach(ctx, s); err != nil {
			return err
		}
		return s.client.Ping(ctx)
	})
}

// IsValid is called as the connection goes back to the pool. It rolls back a transaction that was left open.
func (c *Conn) IsValid() bool {
	if c.abandon(); c.tx == nil {
		return true
	}
	_, err := c.ExecContext(context.Background(), "ROLLBACK", nil)
	return err == nil
}

// ResetSession has nothing left to do after IsValid. Having both lets database/sql keep a connection whose
// transaction it has rolled back.
func (c *Conn) ResetSession(context.Context) error { return nil }

// Close rolls back an open transaction.
func (c *Conn) Close() error {
	c.abandon()
	for _, session := range c.sessions {
		if session != nil {
			session.Close()
		}
	}
	s := c.socket
	if s == nil {
		return errors.New("hybridduck: the connection is closed")
	}
	c.socket = nil
	return c.pool.releaseLocal(s, !c.state.marked && !c.state.seeded && c.tx == nil)
}

// Register lets f register the Go function with this name, for every connection of the pool.
func (c *Conn) Register(name string, f func(*sql.Conn) error) error { return c.pool.register(name, f) }
