package server

import (
	"context"
	"iter"
	"path/filepath"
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
	// readableSettings are the client's own.
	readableSettings = set(strings.Join(protocol.Settings, " ") + " search_path schema")
)

// A guard decides which statements may run. It works on names, before DuckDB binds anything, because
// binding read_csv already opens the file. What a client creates has passed a guard, but perhaps a laxer one,
// and what came with a file has passed none. So a definition that reaches a denied name is denied too.
// A guard is immutable.
type guard struct {
	folders  *folders
	fence    *fence // nil for a token that has every database
	settings map[string]bool

	functions map[string]bool // may not be called
	views     map[string]bool // may not be named
	rules     map[string]rule // for the functions whose arguments decide
	// reading holds the paths that each view or macro reads.
	reading map[string][]string

	// triggers are the words whose presence in a text calls for a closer look.
	triggers map[string]bool
	// alwaysLook is set when a watched name holds no word.
	alwaysLook bool
}

// newGuard judges the definitions that a token can see.
func newGuard(conn *duck.Conn, b *builtins, definitions []*definition, folders *folders, fence *fence) *guard {
	g := &guard{
		folders: folders, fence: fence, settings: b.settings, functions: map[string]bool{}, views: map[string]bool{},
		rules: map[string]rule{}, reading: map[string][]string{}, triggers: set("copy explain extensions show"),
	}
	g.addRules(commonRules)
	if folders.open() {
		g.addRules(readerRules)
	}
	for name := range b.tableFunctions {
		if !allowedTableFunctions[name] && g.rules[name] == nil {
			g.deny(g.functions, name)
		}
	}
	for name := range deniedScalars {
		g.deny(g.functions, name)
	}
	for name := range folders.inWorkingDir {
		g.watch(filepath.Ext(name))
	}
	if fence != nil {
		fence.restrict(g)
	}
	definitions = slices.DeleteFunc(slices.Concat(b.definitions, definitions), func(d *definition) bool {
		return d.builtin && tableRules[d.name] != nil || fence == nil && (d.kind == kindTable || d.kind == kindIndex)
	})
	// Once something is kept from a token, a name that is computed could lead to it.
	if g.judge(conn, definitions) || fence != nil {
		g.addRules(tableRules)
		g.judge(conn, definitions)
	}
	return g
}

// judge denies the definitions that use a denied name, directly or through each other, and notes the paths
// that the rest read. It reports whether it found either among those that users made.
func (g *guard) judge(conn *duck.Conn, definitions []*definition) (found bool) {
	for changed := true; changed; {
		changed = false
		for _, d := range definitions {
			denied := g.views
			if d.isMacro() {
				denied = g.functions
			}
			if denied[d.name] || !g.scan(d.sql).suspicious {
				continue
			}
			in := g.inspect(context.Background(), conn)
			in.stored, in.paths = true, slices.Clone(g.reading[d.name])
			body, err := d.body(conn)
			switch {
			case err != nil || in.names(body) != nil:
				g.deny(denied, d.name)
			case len(in.paths) > len(g.reading[d.name]):
				g.reading[d.name] = in.paths
				g.watch(d.name)
			default:
				continue
			}
			changed, found = true, found || !d.builtin
		}
	}
	return found
}

func (g *guard) addRules(rules map[string]rule) {
	for name, r := range rules {
		g.rules[name] = r
		g.watch(name)
	}
}

func (g *guard) deny(names map[string]bool, name string) {
	names[name] = true
	g.watch(name)
}

// watch makes every text that could hold name suspicious.
func (g *guard) watch(name string) {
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
	escapes := strings.Contains(text, `\`) && strings.Contains(text, "e'")
	s := survey{suspicious: g.alwaysLook || escapes || mayNameFile(text)}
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
