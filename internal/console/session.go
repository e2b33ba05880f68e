// Package console runs SQL for people: it turns results into text, and reports the progress of transfers.
// The query and shell commands share it.
package console

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/conn"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// A Session is one connection. It runs one statement at a time.
type Session struct {
	// Meter follows the transfers of the running statement.
	Meter *Meter

	conn *conn.Conn
	// printer is a DuckDB of its own that turns values into text, while the user's connection is still making them.
	printer       *duck.Conn
	closers       []io.Closer
	inTransaction bool
	sameZone      bool // the printer has the connection's time zone and calendar
}

// Open connects. It replaces the configuration's tracer.
func Open(ctx context.Context, config hybridduck.Config) (_ *Session, err error) {
	s := &Session{Meter: &Meter{}}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	config.Tracer = s.Meter
	connector, err := hybridduck.NewConnector(config)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, connector)
	user, err := connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	s.conn, s.closers = user.(*conn.Conn), append(s.closers, user)
	scratch, err := duckdb.NewConnector("?threads=1", nil)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, scratch)
	printer, err := scratch.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if s.printer, err = duck.Wrap(printer.(*duckdb.Conn)); err != nil {
		return nil, errors.Join(err, printer.Close())
	}
	s.closers = append(s.closers, s.printer)
	return s, nil
}

// Close rolls back an open transaction, and closes the local database.
func (s *Session) Close() (err error) {
	for i := len(s.closers) - 1; i >= 0; i-- {
		err = errors.Join(err, s.closers[i].Close())
	}
	return err
}

// InTransaction reports whether the user has begun a transaction and not ended it.
func (s *Session) InTransaction() bool { return s.inTransaction }

// An Outcome is what a statement did.
type Outcome struct {
	hybridduck.Stats
	// Rows counts the rows of the result, or those that were changed if Changed is set.
	Rows    int64
	Changed bool
	// Quiet says that the statement has no result, so the output was not used.
	Quiet bool
}

// Run runs one statement and gives its result, if it has one, to out.
func (s *Session) Run(ctx context.Context, sql string, out Output) (o Outcome, err error) {
	if err := s.copyZone(ctx); err != nil {
		return o, err
	}
	statement := sqltext.Parse(sql)
	defer func() { s.noteState(statement, err) }()
	s.Meter.reset()
	result, done, err := s.conn.QueryRelation(hybridduck.WithStats(ctx, &o.Stats), sql, nil)
	if err != nil {
		return o, err
	}
	defer func() {
		if doneErr := done(); err == nil {
			err = doneErr
		}
	}()
	columns, err := result.Columns(ctx)
	if err != nil {
		return o, err
	}
	if o.Quiet = isReceipt(statement, columns); !o.Quiet {
		o.Rows, err = s.print(ctx, result, columns, out)
		return o, err
	}
	receipt, err := result.Values(ctx)
	if len(receipt) == 1 {
		o.Rows, o.Changed = receipt[0][0].(int64)
	}
	return o, err
}

// isReceipt recognises the one column by which DuckDB acknowledges a statement that has no result.
func isReceipt(statement *sqltext.Statement, columns []duck.Column) bool {
	switch {
	case len(columns) != 1, isQuery(statement), statement.Mentions("returning", "preview") && statement.Verb != "create":
		return false
	case columns[0] == duck.Column{Name: "Count", Type: "BIGINT"}:
		return statement.Verb != "execute" && statement.Verb != "call"
	}
	return columns[0] == duck.Column{Name: "Success", Type: "BOOLEAN"} && statement.Verb != "execute"
}

func (s *Session) noteState(statement *sqltext.Statement, err error) {
	cause, _ := errors.AsType[*duckdb.Error](err)
	switch statement.Verb {
	case "begin", "start":
		s.inTransaction = s.inTransaction || err == nil
	case "commit", "end", "rollback", "abort":
		s.inTransaction = s.inTransaction && cause != nil && cause.Type == duckdb.ErrorTypeParser
	case "set", "reset", "pragma":
		s.sameZone = s.sameZone && err != nil
	}
}

func (s *Session) copyZone(ctx context.Context) error {
	if s.sameZone {
		return nil
	}
	rows, err := s.conn.QueryContext(ctx, "SELECT current_setting('TimeZone'), current_setting('Calendar')", nil)
	if err != nil {
		return err
	}
	settings := make([]driver.Value, 2)
	if err := errors.Join(rows.Next(settings), rows.Close()); err != nil {
		return err
	}
	for i, name := range []string{"TimeZone", "Calendar"} {
		if _, err := s.printer.Values(ctx, "SET "+name+" = ?", settings[i]); err != nil {
			return err
		}
	}
	s.sameZone = true
	return nil
}

// print streams a result through the printer to out.
func (s *Session) print(ctx context.Context, result *duck.Relation, columns []duck.Column, out Output) (count int64, err error) {
	items := make([]string, len(columns))
	for i := range columns {
		items[i] = fmt.Sprintf(out.conversion(), fmt.Sprint("c", i))
	}
	ctx, cancel := context.WithCancel(ctx)
	texts, printed := duck.NewRelation(duck.Options{Once: true}), make(chan struct{})
	s.printer.SetInput(0, result)
	go func() {
		defer close(printed)
		// The relation gets the error too.
		_ = s.printer.RunFragment(ctx, "SELECT "+strings.Join(items, ", ")+" FROM "+duck.InputFunction+"(0)", texts)
	}()
	defer func() {
		cancel()
		<-printed
		s.printer.ClearInputs()
	}()
	rows, err := texts.Rows(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	if err := out.start(columns); err != nil {
		return 0, err
	}
	values, cells := make([]driver.Value, len(columns)), make([]Cell, len(columns))
	for ; ; count++ {
		if err := rows.Next(values); errors.Is(err, io.EOF) {
			return count, out.finish()
		} else if err != nil {
			return count, err
		}
		for i, value := range values {
			cells[i].String, cells[i].Valid = value.(string)
		}
		if err := out.row(cells); err != nil {
			return count, err
		}
	}
}
