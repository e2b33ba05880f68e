package server

import (
	"context"
	"database/sql/driver"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote"
)

// loadCatalog describes the named databases, in that order, as conn sees them.
func loadCatalog(ctx context.Context, conn *duck.Conn, names []string) (*remote.Catalog, error) {
	type key struct{ database, schema, table string }
	catalog := &remote.Catalog{Databases: make([]remote.Database, len(names))}
	databases, schemas, tables := map[string]*remote.Database{}, map[key]*remote.Schema{}, map[key]*remote.Table{}
	for i, name := range names {
		catalog.Databases[i].Name, databases[name] = name, &catalog.Databases[i]
	}
	var err error
	// each calls f with the schema and the remaining columns of each row that is in a served database.
	each := func(columns, from string, f func(k key, row []driver.Value)) {
		var rows [][]driver.Value
		if err == nil {
			rows, err = conn.Values(ctx, "SELECT database_name, schema_name, "+columns+" FROM system.main."+from)
		}
		for _, row := range rows {
			if k := (key{database: row[0].(string), schema: row[1].(string)}); databases[k.database] != nil {
				f(k, row[2:])
			}
		}
	}
	each("1", "duckdb_schemas()", func(k key, _ []driver.Value) {
		databases[k.database].Schemas = append(databases[k.database].Schemas, remote.Schema{Name: k.schema})
	})
	for _, d := range catalog.Databases {
		for i, s := range d.Schemas {
			schemas[key{database: d.Name, schema: s.Name}] = &d.Schemas[i]
		}
	}
	collated := map[key]string{}
	each("table_name, coalesce(estimated_size, 0), sql", "duckdb_tables()", func(k key, row []driver.Value) {
		schemas[k].Tables = append(schemas[k].Tables, remote.Table{Name: row[0].(string), Rows: row[1].(int64)})
		if sql, _ := row[2].(string); strings.Contains(sql, " COLLATE ") {
			collated[key{k.database, k.schema, row[0].(string)}] = sql
		}
	})
	each("view_name", "duckdb_views() WHERE NOT internal", func(k key, row []driver.Value) {
		schemas[k].Tables = append(schemas[k].Tables, remote.Table{Name: row[0].(string), View: true})
	})
	for k, s := range schemas {
		for i, t := range s.Tables {
			tables[key{k.database, k.schema, t.Name}] = &s.Tables[i]
		}
	}
	each("table_name, column_name, data_type", "duckdb_columns() WHERE NOT internal", func(k key, row []driver.Value) {
		k.table = row[0].(string)
		name, _ := row[1].(string)
		if typ, ok := row[2].(string); ok && tables[k] != nil {
			tables[k].Columns = append(tables[k].Columns, remote.Column{Name: name, Type: typ})
		}
	})
	each("sequence_name", "duckdb_sequences()", func(k key, row []driver.Value) {
		schemas[k].Sequences = append(schemas[k].Sequences, row[0].(string))
	})
	each("function_name, function_type = 'table_macro'", "duckdb_functions() WHERE NOT internal GROUP BY ALL", func(k key, row []driver.Value) {
		schemas[k].Macros = append(schemas[k].Macros, remote.Macro{Name: row[0].(string), Table: row[1].(bool)})
	})
	each("type_name", "duckdb_types() WHERE NOT internal", func(k key, row []driver.Value) {
		name := row[0].(string)
		path := duck.QuoteName(k.database) + "." + duck.QuoteName(k.schema) + "." + duck.QuoteName(name)
		if rows, typeErr := conn.Values(ctx, "SELECT system.main.typeof(NULL::"+path+")"); typeErr == nil {
			schemas[k].Types = append(schemas[k].Types, remote.UserType{Name: name, Type: rows[0][0].(string)})
		}
	})
	for k, sql := range collated {
		if err == nil {
			err = readCollations(ctx, conn, sql, tables[k].Columns)
		}
	}
	return catalog, err
}

// readCollations takes the columns' collations from their table's DDL, the only place that shows them.
func readCollations(ctx context.Context, conn *duck.Conn, ddl string, columns []remote.Column) error {
	ts, err := tokenize(ctx, conn, ddl)
	column, depth := 0, 0
	for i, t := range ts {
		switch {
		case t.text == "(" || t.text == "[":
			depth++
		case t.text == ")" || t.text == "]":
			depth--
		case depth == 1 && t.text == ",":
			column++
		case depth == 1 && t.text == "collate" && column < len(columns):
			columns[column].Collation = ts.at(i + 1).name()
			for j := i + 2; ts.at(j).text == "."; j += 2 {
				columns[column].Collation += "." + ts.at(j+1).name()
			}
		}
	}
	return err
}
