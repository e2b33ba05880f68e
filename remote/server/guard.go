package server

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

func set(words string) map[string]bool {
	s := map[string]bool{}
	for word := range strings.FieldsSeq(strings.ToLower(words)) {
		s[word] = true
	}
	return s
}

var (
	// allowedTableFunctions read only their arguments, the served data or the catalog. Any other that
	// DuckDB has, or gains, is refused.
	allowedTableFunctions = set(duck.InputFunction + " " + unversionedFunction + `
		range generate_series unnest repeat repeat_row json_each json_tree summary test_all_types test_vector_types
		duckdb_columns duckdb_constraints duckdb_databases duckdb_dependencies duckdb_functions duckdb_indexes
		duckdb_keywords duckdb_schemas duckdb_sequences duckdb_table_sample duckdb_tables duckdb_triggers
		duckdb_types duckdb_views duckdb_variables duckdb_optimizers duckdb_coordinate_systems
		pragma_collations pragma_database_size pragma_platform pragma_show pragma_storage_info pragma_table_info
		pragma_user_agent pragma_version icu_calendar_names pg_timezone_names sql_tokenize
		tpch_queries tpch_answers tpcds_queries tpcds_answers`)
	// deniedScalars write the server's log, or bind text that the guard has not seen.
	deniedScalars = set("write_log json_serialize_plan")
	// builtinExceptions call query_table, on a name that can only lead to tables and checked views.
	builtinExceptions = set("histogram histogram_values")
	// readableSettings are the client's own.
	readableSettings = set(strings.Join(protocol.Settings, " ") + " search_path schema")
)

// A guard decides which statements may run. It works on names, before DuckDB binds anything, because
// binding read_csv already opens the file. What a client creates has passed the guard; views and macros
// that came with a file have not, so those that reach a denied name are denied too. It is immutable.
type guard struct {
	functions map[string]bool // may not be called
	views     map[string]bool // may not be named
	settings  map[string]bool
	// triggers are the words whose presence in a text calls for a closer look.
	triggers map[string]bool
	// alwaysLook is set when a denied name holds no word.
	alwaysLook     bool
	hasUserObjects bool
}

// A definition is a view, a macro, or a table that has a trigger.
type definition struct {
	name, sql     string
	macro, system bool
}

func newGuard(ctx context.Context, conn *duck.Conn) (*guard, error) {
	g := &guard{functions: map[string]bool{}, views: map[string]bool{}, settings: map[string]bool{}, triggers: set("copy explain extensions")}
	for name := range deniedScalars {
		g.deny(g.functions, name)
	}
	g.deny(g.functions, "current_setting")
	rows, err := conn.Values(ctx, `
		SELECT function_type, function_name, coalesce(macro_definition, ''), internal FROM system.main.duckdb_functions()
		WHERE function_type IN ('table', 'macro', 'table_macro')
		UNION SELECT 'view', view_name, coalesce(sql, ''), internal FROM system.main.duckdb_views()
		UNION SELECT 'view', table_name, coalesce(sql, ''), false FROM system.main.duckdb_triggers()
		UNION SELECT 'setting', name, '', true FROM system.main.duckdb_settings()`)
	if err != nil {
		return nil, err
	}
	var definitions []definition
	for _, row := range rows {
		kind, d := row[0].(string), definition{name: fold(row[1].(string)), sql: row[2].(string), system: row[3].(bool)}
		switch d.macro = kind != "view"; {
		case kind == "setting":
			g.settings[d.name] = true
		case kind == "table" && !allowedTableFunctions[d.name]:
			g.deny(g.functions, d.name)
		case kind != "table" && (!d.system || !builtinExceptions[d.name]):
			definitions = append(definitions, d)
		}
	}
	return g, g.denyReaching(ctx, conn, definitions)
}

// denyReaching denies the definitions that use a denied name, directly or through each other.
func (g *guard) denyReaching(ctx context.Context, conn *duck.Conn, definitions []definition) (err error) {
	for before := -1; before != len(definitions) && err == nil; {
		before = len(definitions)
		definitions = slices.DeleteFunc(definitions, func(d definition) bool {
			if !g.scan(d.sql).suspicious {
				return false
			}
			tokens, tokenErr := tokenize(ctx, conn, d.sql)
			if tokenErr != nil && ctx.Err() != nil {
				err = tokenErr
			}
			if tokenErr == nil && g.checkNames(ctx, conn, tokens, 0) == nil {
				return false
			}
			if g.hasUserObjects = g.hasUserObjects || !d.system; d.macro {
				g.deny(g.functions, d.name)
			} else {
				g.deny(g.views, d.name)
			}
			return true
		})
	}
	return err
}

func (g *guard) deny(names map[string]bool, name string) {
	names[name] = true
	for word := range words(name) {
		g.triggers[word] = true
		return
	}
	g.alwaysLook = true
}

// fold lowers ASCII letters, as DuckDB does to compare names.
func fold(s string) string {
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] += 'a' - 'A'
		}
	}
	return string(b)
}

func isWordByte(c byte) bool { return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '_' }

// words yields the runs of ASCII letters, digits and underscores in folded text.
func words(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start := 0
		for i := 0; i <= len(text); i++ {
			if i < len(text) && isWordByte(text[i]) {
				continue
			}
			if i > start && !yield(text[start:i]) {
				return
			}
			start = i + 1
		}
	}
}

// A survey is what can be told of a text from its words alone, wherever they stand: in strings and comments too.
type survey struct {
	first      string // the first word, if only blanks and parentheses precede it
	suspicious bool
	inputs     bool // it may read an input
	pivots     bool // it may expand to several statements, which make temporary types
	seeds      bool // it may change the connection's random state
}

func (g *guard) scan(sql string) survey {
	text := strings.TrimLeft(fold(sql), " \t\r\n(")
	s := survey{suspicious: g.alwaysLook}
	for word := range words(text) {
		if s.first == "" && isWordByte(text[0]) {
			s.first = word
		}
		switch word {
		case duck.InputFunction:
			s.inputs = true
		case "pivot", "pivot_wider":
			s.pivots = true
		case "setseed":
			s.seeds = true
		default:
			s.suspicious = s.suspicious || g.triggers[word]
		}
	}
	return s
}
