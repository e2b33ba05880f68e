package conn

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// QueryRelation is QueryContext for a caller that takes the rows in batches. It must call done, which ends the
// statement, before the connection goes to another user.
func (c *Conn) QueryRelation(ctx context.Context, query string, args []driver.NamedValue) (rel *duck.Relation, done func() error, err error) {
	resetStats(ctx)
	last, err := c.allButLast(ctx, query)
	if err != nil {
		return nil, nil, err
	}
	res, err := c.execute(ctx, request{Statement: last, args: args, wantRows: true, asRelation: true})
	if err != nil {
		return nil, nil, err
	}
	if r := c.run; r != nil {
		return res.relation, r.closeRows, nil
	}
	return res.relation, func() error { return nil }, nil
}

// fillRelation runs a local statement into a relation, and closes stmt. A query that touches no site streams.
func (r *run) fillRelation(req request, stmt *duckdb.Stmt) (result, error) {
	kind, err := stmt.StatementType()
	if err != nil {
		return result{}, errors.Join(err, stmt.Close())
	}
	stream := kind == duckdb.STATEMENT_TYPE_SELECT && len(r.touched) == 0 && !r.ownTx && len(req.Params) == 0 && !writes(req.Statement)
	if stream {
		r.leaveLocal()
	}
	rel, err := r.produce(stmt, req.args, stream)
	return result{relation: rel}, err
}

// QueryArrow is QueryRelation with the rows in DuckDB's Arrow types.
func (c *Conn) QueryArrow(ctx context.Context, query string, args []driver.NamedValue) (reader *duck.ArrowReader, done func() error, err error) {
	rel, done, err := c.QueryRelation(ctx, query, args)
	if err != nil {
		return nil, nil, err
	}
	if reader, err = c.local.NewArrowReader(ctx, rel); err != nil {
		return nil, nil, errors.Join(err, done())
	}
	return reader, done, nil
}

// Profile returns DuckDB's metrics for the last statement that ran on the client.
func (c *Conn) Profile() (duckdb.ProfilingInfo, error) {
	c.settle()
	return c.local.Profile()
}

// An Insert adds relations to one table.
type Insert struct {
	Columns   []duck.Column
	statement *sqltext.Statement
}

// givenInput is the number of the input that holds a request's own rows.
const givenInput = 1

// NewInsert finds the types of the named columns of a table, or of all but its generated columns. The table's
// name may have dots and double quotes.
func (c *Conn) NewInsert(ctx context.Context, table string, columns []string) (*Insert, error) {
	table = quoteAll(sqltext.SplitName(table), ".")
	rel, done, err := c.QueryRelation(ctx, "FROM "+table+" LIMIT 0", nil)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(rel.Wait(ctx), done()); err != nil {
		return nil, err
	}
	all, err := rel.Columns(ctx)
	if err != nil {
		return nil, err
	}
	r, err := c.newRun(ctx, attempts{})
	if err != nil {
		return nil, err
	}
	target, generated, err := r.insertTarget(table)
	if err = errors.Join(err, r.end(nil)); err != nil {
		return nil, err
	}
	in := &Insert{}
	for _, name := range columns {
		i := slices.IndexFunc(all, func(c duck.Column) bool { return sqltext.Fold(c.Name) == sqltext.Fold(name) })
		if i < 0 {
			return nil, duck.NewError("Binder Error: table " + table + " has no column " + duck.QuoteName(name))
		}
		in.Columns = append(in.Columns, all[i])
	}
	for i, column := range all {
		if len(columns) == 0 && (i >= len(generated) || !generated[i]) {
			in.Columns = append(in.Columns, column)
		}
	}
	names := make([]string, len(in.Columns))
	for i, column := range in.Columns {
		names[i] = column.Name
	}
	in.statement = sqltext.Parse("INSERT INTO " + target + " (" + quoteAll(names, ", ") + ") FROM " + inputCall(givenInput))
	return in, nil
}

// insertTarget gives a table's full name, which a later USE cannot change, and which of its columns are generated.
func (r *run) insertTarget(table string) (qualified string, generated []bool, err error) {
	if err := r.conn.settings.refresh(r.ctx, r.local(), r.pool.instance); err != nil {
		return "", nil, err
	}
	r.settings = r.conn.settings
	all, err := r.resolve(sqltext.Parse("INSERT INTO " + table + " DEFAULT VALUES"))
	if err != nil {
		return "", nil, err
	}
	o := all[0]
	if !o.found || o.local.view || o.table != nil && o.table.View {
		return "", nil, duck.NewError("Catalog Error: " + table + " is not a table")
	}
	qualified = quoteAll([]string{o.database, o.schema, o.Last()}, ".")
	if o.table != nil {
		for _, c := range o.table.Columns {
			generated = append(generated, c.Generated)
		}
		return qualified, generated, nil
	}
	rows, err := r.local().Values(r.ctx, `SELECT sql FROM system.main.duckdb_tables()
		WHERE lower(database_name) = lower(?) AND lower(schema_name) = lower(?) AND lower(table_name) = lower(?)`, o.database, o.schema, o.Last())
	for _, row := range rows {
		for _, c := range sqltext.Columns(text(row[0])) {
			generated = append(generated, c.Generated)
		}
	}
	return qualified, generated, err
}

func quoteAll(names []string, separator string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = duck.QuoteName(name)
	}
	return strings.Join(quoted, separator)
}

// Insert adds the rows of a finished relation in one statement.
func (c *Conn) Insert(ctx context.Context, in *Insert, rows *duck.Relation) error {
	if err := rows.Wait(ctx); err != nil {
		return err
	}
	if n, _ := rows.Len(); n == 0 {
		return nil
	}
	_, err := c.execute(ctx, request{Statement: in.statement, given: rows})
	return err
}
