package conn

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// listDefinitions gives what a database holds, in an order in which it can be made. It reads the catalog through
// the macros that add the sites'.
const listDefinitions = `
SELECT kind, schema_name, name, sql, comment FROM (
	SELECT 1 AS rank, 'schema' AS kind, database_name, schema_name, '' AS name, oid, '' AS sql, NULL AS comment FROM duckdb_schemas() WHERE NOT internal
	UNION ALL SELECT 2, 'type', database_name, schema_name, type_name, type_oid, '', comment FROM duckdb_types() WHERE NOT internal
	UNION ALL SELECT 3, 'sequence', database_name, schema_name, sequence_name, sequence_oid, sql, comment FROM duckdb_sequences()
	UNION ALL SELECT 0, 'macro', database_name, schema_name, function_name, function_oid, '', comment FROM duckdb_functions() WHERE NOT internal
	UNION ALL SELECT 4, 'table', database_name, schema_name, table_name, table_oid, sql, comment FROM duckdb_tables()
	UNION ALL SELECT 5, 'view', database_name, schema_name, view_name, view_oid, sql, comment FROM duckdb_views() WHERE NOT internal
	UNION ALL SELECT 6, 'column', database_name, schema_name, table_name, table_oid, column_name, comment FROM duckdb_columns() WHERE comment IS NOT NULL
	UNION ALL SELECT 7, 'index', database_name, schema_name, index_name, index_oid, sql, comment FROM duckdb_indexes()
	UNION ALL SELECT 8, 'trigger', database_name, schema_name, trigger_name, trigger_oid, sql, NULL FROM duckdb_triggers()
) WHERE lower(database_name) = lower(?) ORDER BY rank ASC, oid ASC`

// copyDatabase runs COPY FROM DATABASE with a site at either end, as ordinary statements in one transaction.
func (r *run) copyDatabase(req request) (_ result, err error) {
	if err := r.syntaxFirst(req.SQL, nil); err != nil {
		return result{}, err
	}
	if err := r.end(nil); err != nil {
		return result{}, err
	}
	d := databaseCopy{
		conn: r.conn, ctx: r.userCtx, from: req.At(3).Value, to: req.At(5).Value,
		schema: !req.At(7).Is("data"), data: !req.At(7).Is("schema"),
	}
	if sqltext.Fold(d.from) == sqltext.Fold(d.to) {
		return result{}, duck.NewError("Binder Error: Cannot copy from a database to itself")
	}
	own := !r.inTransaction()
	if own {
		if err := d.exec("BEGIN"); err != nil {
			return result{}, err
		}
	}
	err = d.copy()
	d.ctx = context.WithoutCancel(d.ctx)
	restore := "SET search_path = " + duck.QuoteString(r.settings.rawPath)
	switch {
	case own && err == nil:
		err = errors.Join(d.exec("COMMIT"), d.exec(restore))
	case own:
		err = errors.Join(err, d.exec("ROLLBACK"), d.exec(restore))
	case err == nil:
		err = d.exec(restore)
	default: // Half a copy must not be committed.
		_ = d.exec("SELECT error('COPY FROM DATABASE has failed')")
		r.conn.tx.afterwards = restore
	}
	if err != nil {
		return result{}, err
	}
	rel, err := r.sideRows("SELECT 0::BIGINT AS Count LIMIT 0")
	return result{relation: rel}, err
}

type databaseCopy struct {
	conn         *Conn
	ctx          context.Context
	from, to     string
	schema, data bool
}

func (d databaseCopy) exec(sql string) error {
	_, err := d.conn.execute(d.ctx, request{Statement: sqltext.Parse(sql)})
	return err
}

// rows runs a query whose columns are VARCHAR.
func (d databaseCopy) rows(sql string, args ...driver.Value) (all [][]string, err error) {
	res, err := d.conn.execute(d.ctx, request{Statement: sqltext.Parse(sql), args: positional(args), wantRows: true})
	if err != nil {
		return nil, err
	}
	defer res.rows.Close()
	for row := make([]driver.Value, len(res.rows.Columns())); ; {
		if err := res.rows.Next(row); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		texts := make([]string, len(row))
		for i, v := range row {
			texts[i] = text(v)
		}
		all = append(all, texts)
	}
}

func (d databaseCopy) copy() error {
	if err := d.exec("USE " + duck.QuoteName(d.from) + ".main"); err != nil {
		return err
	}
	definitions, err := d.rows(listDefinitions, d.from)
	if err != nil {
		return err
	}
	// The definitions leave out the database.
	if err := d.exec("USE " + duck.QuoteName(d.to) + ".main"); err != nil {
		return err
	}
	for _, def := range definitions {
		kind, schema, name := def[0], def[1], def[2]
		path := "." + duck.QuoteName(schema) + "." + duck.QuoteName(name)
		if d.schema {
			if err := d.define(kind, schema, name, def[3], def[4]); err != nil {
				return fmt.Errorf("%w (copying %s %s.%s)", err, kind, schema, name)
			}
		}
		if kind == "table" && d.data {
			stored, err := d.storedColumns(schema, name, def[3])
			if err == nil {
				err = d.exec("INSERT INTO " + duck.QuoteName(d.to) + path + " SELECT " + stored + " FROM " + duck.QuoteName(d.from) + path)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (d databaseCopy) define(kind, schema, name, sql, comment string) error {
	path := "." + duck.QuoteName(schema) + "." + duck.QuoteName(name)
	target := duck.QuoteName(d.to) + path
	switch kind {
	case "macro":
		return unsupported("DuckDB does not list a macro's default arguments, so it cannot be copied to or from a site")
	case "schema":
		sql = "CREATE SCHEMA IF NOT EXISTS " + duck.QuoteName(d.to) + "." + duck.QuoteName(schema)
	case "type":
		rows, err := d.rows("SELECT typeof(CAST(NULL AS " + duck.QuoteName(d.from) + path + "))")
		if err != nil {
			return err
		}
		sql = "CREATE TYPE " + target + " AS " + rows[0][0]
	case "column":
		return d.exec("COMMENT ON COLUMN " + target + "." + duck.QuoteName(sql) + " IS " + duck.QuoteString(comment))
	}
	sql, ok := d.pinned(kind, schema, sql)
	if !ok {
		return errors.New("hybridduck: the definition is not one plain CREATE statement")
	}
	if err := d.confine(sqltext.Parse(sql)); err != nil {
		return err
	}
	if err := d.exec(sql); err != nil || comment == "" {
		return err
	}
	return d.exec("COMMENT ON " + kind + " " + target + " IS " + duck.QuoteString(comment))
}

// pinned checks a definition, which may be a site's text, and makes sure that it adds one object to the copy
// and touches nothing else.
func (d databaseCopy) pinned(kind, schema, sql string) (_ string, ok bool) {
	statements := sqltext.Split(sql)
	if len(statements) != 1 {
		return "", false
	}
	st := statements[0]
	target := st.Target()
	if st.Verb != "create" || st.At(1).Is("or") || st.Object != kind || st.Temp || !isDefinition(st) || target == nil || len(st.Params) > 0 {
		return "", false
	}
	name := quoteAll([]string{d.to, schema}, ".")
	if kind != "schema" {
		name += "." + st.Text(span(target.To-1, target.To))
	}
	return sqltext.Bound{Statement: st}.Replace(sqltext.Edit{Span: target.Span, Text: name}).SQL, true
}

// confine refuses a site's definition that would reach the client's files, functions, state or other databases.
func (d databaseCopy) confine(st *sqltext.Statement) error {
	r, err := d.conn.newRun(d.ctx, attempts{})
	if err != nil {
		return err
	}
	source, _ := r.siteOf(sqltext.Fold(d.from))
	all, err := r.resolve(st)
	if err = errors.Join(err, r.end(nil)); err != nil || source == nil {
		return err
	}
	refuse := func(span sqltext.Span) error {
		return duck.NewError("Permission Error: a definition from a site cannot use " + st.Text(span) + ", which is not in its database; copy with (DATA) into tables of your own")
	}
	for i, t := range st.Tokens {
		if t.Is("copy") && (st.Object == "trigger" || st.At(i-1).Is("(") && st.At(i-2).Is("as", "materialized")) {
			return refuse(span(i, i+1))
		}
	}
	for _, o := range all {
		switch {
		case o.Span == st.Target().Span, st.Object == "table" && o.Kind == sqltext.Table: // A foreign key may name its own table.
		case o.found && (o.database == sqltext.Fold(d.to) || o.site == source):
		case o.state && o.Last() != "getvariable" && o.Last() != "current_setting":
		default:
			return refuse(o.Span)
		}
	}
	return nil
}

// storedColumns lists the columns of a table that are not generated.
func (d databaseCopy) storedColumns(schema, table, definition string) (string, error) {
	var names []string
	columns := sqltext.Columns(definition)
	if !slices.ContainsFunc(columns, func(c sqltext.Column) bool { return c.Generated }) {
		return "*", nil
	}
	rows, err := d.rows("SELECT column_name FROM (DESCRIBE " + duck.QuoteName(d.from) + "." + duck.QuoteName(schema) + "." + duck.QuoteName(table) + ")")
	for i, row := range rows {
		if i < len(columns) && !columns[i].Generated {
			names = append(names, duck.QuoteName(row[0]))
		}
	}
	return strings.Join(names, ", "), err
}
