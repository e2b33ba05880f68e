package hybridduck

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/hybridduck/hybridduck/conn"
	"github.com/hybridduck/hybridduck/internal/duck"
)

// flushBytes bounds the rows that an Appender holds.
const flushBytes = 32 << 20

var errAppenderClosed = errors.New("hybridduck: the appender is closed")

// An Appender loads rows into a local or a remote table, in bulk. It is for one goroutine at a time.
//
// Rows are held until Flush or Close, or until they take about 32 MB. Each flush is one atomic INSERT, with the
// table's defaults, constraints and triggers, in the connection's transaction if one is open: begin one to make a
// whole load atomic. After a flush has failed, every call returns its error.
type Appender struct {
	ctx    context.Context
	conn   *sql.Conn
	insert *conn.Insert
	rows   *duck.Builder // nil once closed
	err    error
}

// NewAppender appends to the named columns of a table, or to all but its generated columns. The table is named as
// in SQL, such as cloud.main.orders. ctx governs every flush.
func NewAppender(ctx context.Context, c *sql.Conn, table string, columns ...string) (*Appender, error) {
	a := &Appender{ctx: ctx, conn: c}
	err := withConn(c, func(raw *conn.Conn) (err error) {
		if a.insert, err = raw.NewInsert(ctx, table, columns); err == nil {
			a.rows, err = duck.NewBuilder(a.insert.Columns)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// AppendRow takes the values that duckdb-go's appender does. A row with a bad value is an error, and is left out.
func (a *Appender) AppendRow(values ...driver.Value) error {
	if a.err != nil {
		return a.err
	}
	if err := a.rows.Append(values); err != nil {
		return err
	}
	if a.rows.Size() >= flushBytes {
		return a.Flush()
	}
	return nil
}

// Flush writes the rows that are held.
func (a *Appender) Flush() error {
	if a.err == nil {
		a.err = withConn(a.conn, func(raw *conn.Conn) error { return raw.Insert(a.ctx, a.insert, a.rows.Take()) })
	}
	return a.err
}

// Close flushes and frees the appender. Call it before the transaction commits.
func (a *Appender) Close() error {
	err := a.Flush()
	if a.rows != nil {
		a.rows.Close()
		a.rows, a.err = nil, cmp.Or(err, errAppenderClosed)
	}
	return err
}
