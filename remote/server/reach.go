package server

import (
	"slices"
	"strings"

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
	databases     []string        // that it names
	volatile      bool
	unversioned   bool
}

// A nameGraph says what each name leads to under one catalog. It is immutable.
type nameGraph struct {
	databases map[string]bool
	tables    map[string][]string // the databases that have one of this name
	volatile  map[string]bool     // functions
	files     bool                // may be read
	// These hold definitions: of views and tables with generated columns, of macros, and of tables' triggers.
	views, macros, triggers map[string][]string
}

func newNameGraph(catalog *remote.Catalog, b *builtins, definitions []*definition, files bool) *nameGraph {
	g := &nameGraph{
		databases: map[string]bool{}, tables: map[string][]string{}, volatile: b.volatile, files: files,
		views: map[string][]string{}, macros: map[string][]string{}, triggers: map[string][]string{},
	}
	for _, db := range catalog.Databases {
		g.databases[fold(db.Name)] = true
		for _, schema := range db.Schemas {
			for _, table := range schema.Tables {
				g.tables[fold(table.Name)] = append(g.tables[fold(table.Name)], db.Name)
			}
		}
	}
	for _, d := range slices.Concat(b.definitions, definitions) {
		switch {
		case d.isMacro():
			g.macros[d.name] = append(g.macros[d.name], d.sql)
		case d.kind == kindTrigger:
			g.triggers[d.name] = append(g.triggers[d.name], d.sql)
		case d.kind == kindView || d.kind == kindTable && strings.Contains(d.sql, "GENERATED ALWAYS"):
			g.views[d.name] = append(g.views[d.name], d.sql)
		}
	}
	return g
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
	r.volatile = r.volatile || g.files && mayNameFile(fold(text))
	for i, t := range st.Tokens {
		if t.Kind != sqltext.Word && t.Kind != sqltext.Quoted && t.Kind != sqltext.String {
			continue
		}
		name, called := sqltext.Fold(t.Value), st.At(i+1).Is("(")
		if g.databases[name] && !slices.Contains(r.databases, name) {
			r.databases = append(r.databases, name)
		}
		isTable := g.tables[name] != nil
		if isTable && !r.reads[name] {
			r.reads[name] = true
			pending = append(pending, g.views[name]...)
		} else if !isTable && !called && t.Kind != sqltext.String {
			pending = append(pending, g.views[name]...) // One of DuckDB's own.
		}
		if isTable && !r.writes[name] && isWriteTarget(st, i) {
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
