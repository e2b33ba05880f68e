package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote"
)

// A fence keeps statements to some of the databases in one DuckDB, which has no such notion. DuckDB reaches a
// database only by a dotted name, by the search path, by a name in a string, or by listing them all. So:
//
//   - no dotted name may start with another database's;
//   - the search path is rebuilt from the token's own (scope.searchPath);
//   - a function that looks a string up must be given a constant, which is checked in turn;
//   - each listing is hidden behind a temporary macro that filters it (guard.shadows).
type fence struct {
	own, others map[string]bool
	// loose are the views that do not bind without a search path, by folded name. DuckDB keeps the columns that
	// they last had under anyone's, so those are not shown.
	loose map[string]string
}

func errOutside(database string) error {
	return refusal("%.60q is outside the token's databases; if it means something else here, qualify it or give it an alias", database)
}

// listings are the allowed table functions that look at every database, each with its column for an object's name.
var listings = map[string]string{
	"duckdb_tables": "table_name", "duckdb_views": "view_name", "duckdb_columns": "table_name", "duckdb_constraints": "table_name",
	"duckdb_indexes": "table_name", "duckdb_triggers": "table_name", "duckdb_functions": "function_name", "duckdb_databases": "",
	"duckdb_schemas": "", "duckdb_sequences": "", "duckdb_types": "", "duckdb_coordinate_systems": "", "pragma_database_size": "",
}

func isListing(name string) bool {
	_, ok := listings[name]
	return ok
}

// restrict adds the fence's rules to g. A test tries every function of DuckDB's for one that is missing here.
func (f *fence) restrict(g *guard) {
	for name := range f.others {
		g.watch(name)
	}
	for name := range listings {
		g.addRules(each(name, func(_ *inspection, c call) error {
			if c.qualified {
				return refusal("a token for some databases must call %s() without a schema", c.name)
			}
			return nil
		}))
	}
	g.addRules(each("nextval currval setval", namesObject))
	g.addRules(each("from_json from_json_strict json_transform json_transform_strict", constant(1, (*inspection).typesInJSON)))
	g.addRules(each("to_aggregate_state", constant(2, (*inspection).typeText)))
	g.addRules(each("make_type", constant(0, func(in *inspection, text string) error {
		return errors.Join(in.quotedName(text), in.typeText(text))
	})))
	for name := range set("index_key decode_sort_key") {
		g.deny(g.functions, name)
	}
}

func (in *inspection) typeText(text string) error {
	if !in.scan(text).suspicious {
		return nil
	}
	return in.nested(text, in.names)
}

func (in *inspection) typesInJSON(structure string) error {
	for decoder := json.NewDecoder(strings.NewReader(structure)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return refusal("a structure must be strict JSON")
		}
		if text, ok := token.(string); ok {
			if err := in.typeText(text); err != nil {
				return err
			}
		}
	}
}

// hides reports whether an object is kept from the token altogether.
func (g *guard) hides(name string, macro bool) bool {
	return g.fence != nil && (macro && g.functions[fold(name)] || !macro && g.views[fold(name)])
}

// visible returns the token's part of a catalog.
func (g *guard) visible(whole *remote.Catalog) *remote.Catalog {
	if g.fence == nil {
		return whole
	}
	part := &remote.Catalog{Version: whole.Version}
	for _, db := range whole.Databases {
		if !g.fence.own[fold(db.Name)] {
			continue
		}
		db.Schemas = slices.Clone(db.Schemas)
		for i, s := range db.Schemas {
			db.Schemas[i].Tables = slices.DeleteFunc(slices.Clone(s.Tables), func(t remote.Table) bool { return g.hides(t.Name, false) })
			for k, t := range db.Schemas[i].Tables {
				if t.View && g.fence.loose[fold(t.Name)] != "" {
					db.Schemas[i].Tables[k].Columns = nil
				}
			}
			db.Schemas[i].Macros = slices.DeleteFunc(slices.Clone(s.Macros), func(m remote.Macro) bool { return g.hides(m.Name, true) })
		}
		part.Databases = append(part.Databases, db)
	}
	return part
}

// shadows returns the script that hides each listing behind a temporary macro, which DuckDB's own views then
// call too. The LIMIT keeps a client's conditions, whose errors can quote a value, off the rows that are left out.
func (g *guard) shadows(databases []string, definitions []*definition) string {
	list := func(names []string) string {
		quoted := []string{"''"}
		for _, name := range names {
			quoted = append(quoted, duck.QuoteString(name))
		}
		return strings.Join(quoted, ", ")
	}
	hidden := map[bool][]string{}
	for _, d := range definitions {
		if g.hides(d.name, d.isMacro()) {
			hidden[d.isMacro()] = append(hidden[d.isMacro()], d.label)
		}
	}
	var script strings.Builder
	for _, listing := range slices.Sorted(maps.Keys(listings)) {
		fmt.Fprintf(&script, "CREATE OR REPLACE TEMP MACRO %s() AS TABLE FROM system.main.%[1]s() WHERE database_name IN ('system', 'temp', %s)", listing, list(databases))
		if column := listings[listing]; column != "" {
			names := hidden[listing == "duckdb_functions"]
			if listing == "duckdb_columns" {
				names = slices.Concat(names, slices.Sorted(maps.Values(g.fence.loose)))
			}
			fmt.Fprintf(&script, " AND (database_name = 'system' OR %s NOT IN (%s))", column, list(names))
		}
		script.WriteString(" LIMIT 1000000000000;")
	}
	// DuckDB would look through every database for a name to suggest.
	return script.String() + "SET SESSION catalog_error_max_schemas = 0"
}
