package server

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"slices"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
)

// A catalogReader fills a catalog from DuckDB's listings. After a failure it does nothing more.
type catalogReader struct {
	ctx     context.Context
	conn    *duck.Conn
	schemas map[int64]*schemaEntry // by oid; nested schemas are left out
	err     error
}

type schemaEntry struct {
	remote.Schema
	database string
}

func (s *schemaEntry) qualify(name string) string {
	return duck.QuoteName(s.database) + "." + duck.QuoteName(s.Name) + "." + duck.QuoteName(name)
}

func (r *catalogReader) rows(sql string, args ...any) (rows [][]driver.Value) {
	if r.err == nil {
		rows, r.err = r.conn.Values(r.ctx, sql, args...)
	}
	return rows
}

// each calls f with the schema and the columns of each row of a listing that is in a served schema.
func (r *catalogReader) each(columns, from string, f func(*schemaEntry, []driver.Value)) {
	for _, row := range r.rows("SELECT schema_oid, " + columns + " FROM " + from) {
		if oid, _ := row[0].(int64); r.schemas[oid] != nil {
			f(r.schemas[oid], row[1:])
		}
	}
}

// loadCatalog describes the named databases, in that order, as conn sees them. It binds no view that g denies.
func loadCatalog(ctx context.Context, conn *duck.Conn, names []string, g *guard, definitions []*definition) (*remote.Catalog, error) {
	r := &catalogReader{ctx: ctx, conn: conn, schemas: map[int64]*schemaEntry{}}
	byDatabase := map[string][]*schemaEntry{}
	for _, row := range r.rows("SELECT oid, database_name, schema_name FROM system.main.duckdb_schemas() WHERE parent_schema IS NULL AND system.main.list_contains(?, database_name)", names) {
		s := &schemaEntry{remote.Schema{Name: row[2].(string)}, row[1].(string)}
		r.schemas[row[0].(int64)], byDatabase[s.database] = s, append(byDatabase[s.database], s)
	}
	r.readTables(g)
	r.each("sequence_name", "system.main.duckdb_sequences()", func(s *schemaEntry, row []driver.Value) {
		s.Sequences = append(s.Sequences, row[0].(string))
	})
	r.each("index_name", "system.main.duckdb_indexes()", func(s *schemaEntry, row []driver.Value) {
		s.Indexes = append(s.Indexes, row[0].(string))
	})
	r.each("type_name", "system.main.duckdb_types() WHERE NOT internal", func(s *schemaEntry, row []driver.Value) {
		name := row[0].(string)
		for _, row := range r.rows("SELECT system.main.typeof(NULL::" + s.qualify(name) + ")") {
			s.Types = append(s.Types, remote.UserType{Name: name, Type: row[0].(string)})
		}
	})
	for _, d := range definitions {
		if !d.isMacro() {
			continue
		}
		macro := remote.Macro{Name: d.label, Table: d.kind == kindTableMacro}
		for _, s := range byDatabase[d.database] {
			if s.Name == d.schema && !slices.Contains(s.Macros, macro) {
				s.Macros = append(s.Macros, macro)
			}
		}
	}
	catalog := &remote.Catalog{}
	for _, name := range names {
		db := remote.Database{Name: name}
		for _, s := range byDatabase[name] {
			db.Schemas = append(db.Schemas, s.Schema)
		}
		catalog.Databases = append(catalog.Databases, db)
	}
	return catalog, r.err
}

// noteDDL sees each DDL statement before it runs.
func (e *engine) noteDDL(sql string) {
	if sqltext.Lex(sql).Mentions("macro", "function") {
		e.noMacros.Store(false)
	}
}

func (r *catalogReader) readTables(g *guard) {
	type entry struct {
		schema  *schemaEntry
		index   int
		details []sqltext.Column
	}
	tables := map[int64]entry{}
	add := func(s *schemaEntry, oid driver.Value, t remote.Table, details []sqltext.Column, usable bool) {
		if usable {
			tables[oid.(int64)] = entry{s, len(s.Tables), details}
		}
		s.Tables = append(s.Tables, t)
	}
	r.each("table_oid, table_name, coalesce(estimated_size, 0), sql", "system.main.duckdb_tables()", func(s *schemaEntry, row []driver.Value) {
		ddl, _ := row[3].(string)
		add(s, row[0], remote.Table{Name: row[1].(string), Rows: row[2].(int64)}, sqltext.Columns(ddl), true)
	})
	r.each("view_oid, view_name", "system.main.duckdb_views() WHERE NOT internal", func(s *schemaEntry, row []driver.Value) {
		name := row[1].(string)
		var details []sqltext.Column
		binds := true
		if !g.views[fold(name)] && g.folders.check(g.reading[fold(name)]) == nil {
			details, binds = r.bindView(s.qualify(name))
		}
		add(s, row[0], remote.Table{Name: name, View: true}, details, binds)
	})
	for _, row := range r.rows("SELECT table_oid, column_name, data_type FROM system.main.duckdb_columns() WHERE NOT internal AND data_type IS NOT NULL") {
		if e, ok := tables[row[0].(int64)]; ok {
			t := &e.schema.Tables[e.index]
			c := remote.Column{Name: row[1].(string), Type: row[2].(string)}
			if i := len(t.Columns); i < len(e.details) {
				c.Collation, c.Generated = e.details[i].Collation, e.details[i].Generated
			}
			t.Columns = append(t.Columns, c)
		}
	}
}

// bindView gives a view's collations. Binding it also makes DuckDB list its columns as they are now, rather than
// as they were when it was made. A view that no longer binds aborts no transaction this way.
func (r *catalogReader) bindView(name string) (columns []sqltext.Column, binds bool) {
	var plan struct {
		ErrorType string `json:"error_type"`
		Plans     []struct {
			Expressions []struct {
				Type struct {
					Info struct{ Collation string } `json:"type_info"`
				} `json:"return_type"`
			}
		}
	}
	for _, row := range r.rows("SELECT system.main.json_serialize_plan(?::VARCHAR, optimize := false)::VARCHAR", "FROM "+name) {
		_ = json.Unmarshal([]byte(row[0].(string)), &plan) // A plan too deep to read shows no collations.
	}
	for _, root := range plan.Plans {
		for _, e := range root.Expressions {
			columns = append(columns, sqltext.Column{Collation: e.Type.Info.Collation})
		}
	}
	return columns, plan.ErrorType != "catalog" && plan.ErrorType != "binder"
}
