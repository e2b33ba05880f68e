package server

import (
	"context"
	"maps"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/foreign"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

var (
	// pureTableFunctions depend only on their arguments.
	pureTableFunctions = set(duck.InputFunction + " range generate_series unnest repeat repeat_row json_each json_tree test_all_types summary")
	// keyedFunctions depend only on the search path and the settings, which are part of a result's key.
	keyedFunctions = set("current_database current_schema current_schemas in_search_path current_setting error")
	// unmarkedVolatiles vary, although DuckDB calls them consistent.
	unmarkedVolatiles = set("age current_localtime current_localtimestamp reservoir_quantile")
	// volatileWords vary without being calls. A checkpoint renumbers rows.
	volatileWords = set("current_timestamp current_date current_time localtime localtimestamp sample tablesample rowid explain show pragma")
)

// unversionedFunction reads another engine's tables.
const unversionedFunction = foreign.TableFunction

// A reach is all that a statement may touch. It errs towards more: a name counts wherever it stands.
type reach struct {
	reads, writes map[string]bool // tables, by folded name
	volatile      bool
	unversioned   bool
}

// A nameGraph says what each name leads to under one catalog. It is immutable.
type nameGraph struct {
	tables   map[string]bool
	volatile map[string]bool // functions
	// These hold definitions: of views and tables with generated columns, of macros, and of tables' triggers.
	views, macros, triggers map[string][]string
}

// loadNameGraph reads the definitions. Those of DuckDB's own come from earlier, if that is not nil.
func loadNameGraph(ctx context.Context, conn *duck.Conn, catalog *remote.Catalog, earlier *published) (*nameGraph, error) {
	g := &nameGraph{tables: map[string]bool{}, views: map[string][]string{}, triggers: map[string][]string{}}
	for _, db := range catalog.Databases {
		for _, schema := range db.Schemas {
			for _, table := range schema.Tables {
				g.tables[fold(table.Name)] = true
			}
		}
	}
	sql := `SELECT DISTINCT 'view', view_name, sql FROM system.main.duckdb_views()
		UNION ALL SELECT 'view', table_name, sql FROM system.main.duckdb_tables() WHERE sql LIKE '%GENERATED ALWAYS%'
		UNION ALL SELECT 'trigger', table_name, sql FROM system.main.duckdb_triggers()`
	if earlier != nil && !hasMacros(catalog) { // The macros that have been dropped since only add caution.
		g.volatile, g.macros = earlier.names.volatile, earlier.names.macros
	} else {
		g.volatile, g.macros = maps.Clone(unmarkedVolatiles), map[string][]string{}
		sql += ` UNION SELECT if(macro_definition IS NULL, 'volatile', 'macro'), function_name, macro_definition
			FROM system.main.duckdb_functions() WHERE macro_definition IS NOT NULL OR function_type = 'table' OR stability != 'CONSISTENT'`
	}
	rows, err := conn.Values(ctx, sql)
	for _, row := range rows {
		name := fold(row[1].(string))
		definition, _ := row[2].(string)
		switch row[0] {
		case "view":
			g.views[name] = append(g.views[name], definition)
		case "trigger":
			g.triggers[name] = append(g.triggers[name], definition)
		case "macro":
			g.macros[name] = append(g.macros[name], definition)
		default:
			g.volatile[name] = !pureTableFunctions[name] && !keyedFunctions[name]
		}
	}
	return g, err
}

// reach follows the names in sql through views, macros and triggers.
func (g *nameGraph) reach(sql string) *reach {
	r := &reach{reads: map[string]bool{}, writes: map[string]bool{}}
	seen := map[string]bool{}
	for pending := []string{sql}; len(pending) > 0; {
		text := pending[0]
		if pending = pending[1:]; !seen[text] {
			seen[text] = true
			pending = g.visit(r, text, pending)
		}
	}
	return r
}

// visit adds what one text names, and appends the definitions behind those names to pending.
func (g *nameGraph) visit(r *reach, text string, pending []string) []string {
	st := sqltext.Lex(text)
	for i, t := range st.Tokens {
		if t.Kind != sqltext.Word && t.Kind != sqltext.Quoted && t.Kind != sqltext.String {
			continue
		}
		name, called := sqltext.Fold(t.Value), st.At(i+1).Is("(")
		if g.tables[name] && !r.reads[name] {
			r.reads[name] = true
			pending = append(pending, g.views[name]...)
		} else if !g.tables[name] && !called && t.Kind != sqltext.String {
			pending = append(pending, g.views[name]...) // One of DuckDB's own.
		}
		if g.tables[name] && !r.writes[name] && isWriteTarget(st, i) {
			r.writes[name] = true
			pending = append(pending, g.triggers[name]...)
		}
		switch {
		case t.Kind == sqltext.String:
		case !called:
			r.volatile = r.volatile || volatileWords[name]
		case name == unversionedFunction:
			r.unversioned = true
		case name == "query" && !isWriteTarget(st, i): // Its text could write.
			r.volatile, r.writes[protocol.Everything] = true, true
		default:
			r.volatile = r.volatile || g.volatile[name] || volatileWords[name]
			pending = append(pending, g.macros[name]...)
		}
	}
	return pending
}

// isWriteTarget reports whether the name at i follows a word that could make it the table of a write.
func isWriteTarget(st *sqltext.Statement, i int) bool {
	for st.At(i - 1).Is(".") {
		i -= 2
	}
	before := st.At(i - 1)
	return before.Is("into", "update", "truncate", "only") || before.Is("from") && st.At(i-2).Is("delete") || before.Is("table") && st.At(i-2).Is("truncate")
}
