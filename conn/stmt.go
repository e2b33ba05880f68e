package conn

import (
	"context"
	"database/sql/driver"
	"reflect"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// A stmt is a prepared statement. It is routed at each execution, and holds nothing on a site.
type stmt struct {
	conn  *Conn
	text  *sqltext.Statement
	local *duckdb.Stmt // if it was local when it was prepared
}

var (
	_ driver.StmtExecContext  = (*stmt)(nil)
	_ driver.StmtQueryContext = (*stmt)(nil)
)

// Prepare is PrepareContext without a context.
func (c *Conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

// PrepareContext runs all but the last statement of a script, as duckdb-go does, and prepares the last.
// It asks nothing of a site unless a name is unknown.
func (c *Conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	last, err := c.allButLast(ctx, query)
	if err != nil {
		return nil, err
	}
	s := &stmt{conn: c, text: last}
	if _, err := c.execute(ctx, request{Statement: last, preparing: s}); err != nil {
		return nil, err
	}
	return s, nil
}

// prepare checks as much of a statement as the client can, and keeps it prepared if it is local.
func (r *run) prepare(s *stmt) error {
	if isPreview(s.text) {
		_, err := r.local().Split(s.text.Text(s.text.Rest(1)))
		return err
	}
	count, err := r.local().Split(s.text.SQL)
	if err != nil {
		return err
	}
	switch s.text.Verb {
	case "explain", "prepare", "execute":
		return nil
	}
	all, err := r.siteObjects(s.text)
	switch {
	case err != nil:
		return err
	case count > 1: // Preparing a PIVOT would run its first part.
		return nil
	case all.remote() && (r.inTransaction() || all.any(object.siteOnly) || all.any(object.written) || s.text.Mentions("rowid")):
		return nil // The mirror might refuse what the site accepts.
	}
	local, err := r.local().PrepareStmt(r.ctx, s.text.SQL)
	if err != nil {
		return err
	}
	if all.remote() || len(r.touched) > 0 {
		return local.Close()
	}
	s.local = local
	return nil
}

func (s *stmt) NumInput() int {
	if s.local != nil {
		return s.local.NumInput()
	}
	if s.text.Verb == "prepare" {
		return 0
	}
	return len(s.text.Params)
}

func (s *stmt) Close() error {
	if s.local == nil {
		return nil
	}
	return s.local.Close()
}

func (s *stmt) execute(ctx context.Context, args []driver.NamedValue, wantRows bool) (result, error) {
	resetStats(ctx)
	return s.conn.execute(ctx, request{Statement: s.text, args: args, wantRows: wantRows, prepared: s.local})
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	res, err := s.execute(ctx, args, false)
	if err != nil {
		return nil, err
	}
	return res, nil
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	res, err := s.execute(ctx, args, true)
	return res.rows, err
}

func (s *stmt) Exec(args []driver.Value) (driver.Result, error) {
	return s.ExecContext(context.Background(), positional(args))
}

func (s *stmt) Query(args []driver.Value) (driver.Rows, error) {
	return s.QueryContext(context.Background(), positional(args))
}

func positional(args []driver.Value) []driver.NamedValue {
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	return named
}

// typedRows is all that duckdb-go's rows offer.
type typedRows interface {
	driver.Rows
	ColumnTypeDatabaseTypeName(int) string
	ColumnTypeScanType(int) reflect.Type
}

// ownedRows close their statement with them.
type ownedRows struct {
	typedRows
	stmt *duckdb.Stmt
}

func (r *ownedRows) Close() error {
	err := r.typedRows.Close()
	if r.stmt != nil {
		_ = r.stmt.Close() // It never fails.
		r.stmt = nil
	}
	return err
}
