package server

import (
	"context"
	"maps"
	"slices"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// The kinds of definition. Those of macros are DuckDB's function types.
const (
	kindView       = "view"
	kindTable      = "table"
	kindIndex      = "index"
	kindTrigger    = "trigger"
	kindMacro      = "macro"
	kindTableMacro = "table_macro"
)

// A definition is stored SQL that a statement may run by using a name. That of an index or a trigger has its table's name.
type definition struct {
	stored
	name    string // folded
	builtin bool
	tokens  tokens // guarded by engine.deriving
}

type stored struct{ kind, database, schema, label, sql string }

func (d *definition) isMacro() bool { return d.kind == kindMacro || d.kind == kindTableMacro }

// body returns the tokens that follow the definition's own name.
func (d *definition) body(conn *duck.Conn) (_ tokens, err error) {
	if d.tokens == nil {
		if d.tokens, err = tokenize(context.Background(), conn, d.sql); err != nil {
			return nil, err
		}
	}
	if d.kind != kindView && d.kind != kindTable {
		return d.tokens, nil
	}
	return d.tokens[max(0, slices.IndexFunc(d.tokens, func(t token) bool { return t.text == "(" || t.text == "as" })):], nil
}

// The server's own queries call no function by a bare name, which a client's macro could take.
const (
	listViews   = "SELECT 'view', database_name, schema_name, view_name, sql FROM system.main.duckdb_views()"
	listMacros  = "SELECT function_type, database_name, schema_name, function_name, macro_definition FROM system.main.duckdb_functions()"
	listDefined = listViews + ` WHERE NOT internal
		UNION ALL SELECT 'table', database_name, schema_name, table_name, sql FROM system.main.duckdb_tables()
		UNION ALL SELECT 'index', database_name, schema_name, table_name, sql FROM system.main.duckdb_indexes()
		UNION ALL SELECT 'trigger', database_name, schema_name, table_name, sql FROM system.main.duckdb_triggers()`
	listUserMacros = listMacros + " WHERE NOT internal"
)

// loadDefinitions runs a listing. It takes from earlier those that are as they were, for the sake of their tokens.
func loadDefinitions(ctx context.Context, conn *duck.Conn, listing string, earlier []*definition) ([]*definition, error) {
	rows, err := conn.Values(ctx, listing)
	known := map[stored]*definition{}
	for _, d := range earlier {
		known[d.stored] = d
	}
	definitions := make([]*definition, len(rows))
	for i, row := range rows {
		sql, _ := row[4].(string)
		s := stored{row[0].(string), row[1].(string), row[2].(string), row[3].(string), sql}
		if definitions[i] = known[s]; definitions[i] == nil {
			definitions[i] = &definition{stored: s, name: fold(s.label)}
		}
	}
	return definitions, err
}

// builtins describe DuckDB itself.
type builtins struct {
	definitions              []*definition
	settings, tableFunctions map[string]bool
	volatile                 map[string]bool // functions
}

func loadBuiltins(ctx context.Context, conn *duck.Conn) (*builtins, error) {
	definitions, err := loadDefinitions(ctx, conn, listViews+" WHERE internal UNION "+listMacros+" WHERE internal AND macro_definition IS NOT NULL", nil)
	if err != nil {
		return nil, err
	}
	b := &builtins{definitions: definitions, settings: map[string]bool{}, tableFunctions: map[string]bool{}, volatile: maps.Clone(unmarkedVolatiles)}
	for _, d := range definitions {
		d.builtin = true
	}
	rows, err := conn.Values(ctx, `SELECT 'setting', name FROM system.main.duckdb_settings()
		UNION SELECT function_type, function_name FROM system.main.duckdb_functions() WHERE function_type = 'table' OR stability != 'CONSISTENT'`)
	for _, row := range rows {
		switch name := fold(row[1].(string)); row[0] {
		case "setting":
			b.settings[name] = true
		case "table":
			b.tableFunctions[name] = true
			fallthrough
		default:
			b.volatile[name] = !pureTableFunctions[name] && !keyedFunctions[name]
		}
	}
	return b, err
}
