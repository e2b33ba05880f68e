package conn

import (
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// An object is a name in a statement, with what it stands for.
type object struct {
	sqltext.Ref
	place
	site     *site         // where it is, or would be made; nil for the client
	found    bool          // it is in a catalog
	table    *mirror.Table // for a site's table or view
	local    localObject   // for the client's
	advances bool          // it is a sequence that the statement moves on
	state    bool          // it is a built-in function that reads the connection's state
}

func (o object) written() bool { return o.Use >= sqltext.Writes }

// siteOnly reports whether the mirror cannot stand in for the object.
func (o object) siteOnly() bool {
	return o.site != nil && !o.missing() && (o.Use == sqltext.Describes || o.table == nil && o.Kind != sqltext.Type)
}

// missing reports whether a site's catalog lacks the object. The catalog leaves out nested schemas.
func (o object) missing() bool {
	return o.site != nil && !o.found && o.Use != sqltext.Creates && !strings.Contains(o.schema, ".")
}

// objects are the names of a statement that tie it to a place. Built-ins that work anywhere are left out.
type objects []object

// site is the one site that the objects are on. The client counts for nothing here.
func (all objects) site() (s *site, one bool) {
	for _, o := range all {
		if o.site != nil && s != nil && o.site != s {
			return nil, false
		} else if o.site != nil {
			s = o.site
		}
	}
	return s, s != nil
}

func (all objects) any(match func(object) bool) bool { return slices.ContainsFunc(all, match) }

func (all objects) remote() bool { return all.any(func(o object) bool { return o.site != nil }) }

// allAt reports whether nothing is named but what s has.
func (all objects) allAt(s *site) bool { return !all.any(func(o object) bool { return o.site != s }) }

// at is the object that a Ref of the statement stands for.
func (all objects) at(ref *sqltext.Ref) (object, bool) {
	i := slices.IndexFunc(all, func(o object) bool { return ref != nil && o.Span == ref.Span })
	if i < 0 {
		return object{}, false
	}
	return all[i], true
}

// mayNameSite is the quick test that keeps local statements fast.
func (r *run) mayNameSite(st *sqltext.Statement) bool {
	m := &r.pool.instance.mirror
	unreached := slices.Contains(r.catalogs, nil)
	return slices.ContainsFunc(r.settings.path, func(p place) bool { return m.Has(p.database) }) && len(st.Refs) > 0 ||
		slices.ContainsFunc(st.Refs, func(ref sqltext.Ref) bool { return len(ref.Name) > 1 && (unreached || m.Has(ref.Name[0])) })
}

// resolve finds what the statement's names stand for, as DuckDB's binder would.
func (r *run) resolve(st *sqltext.Statement) (objects, error) {
	names, err := r.localNames()
	if err != nil {
		return nil, err
	}
	if err := r.pool.loadMacros(r.ctx); err != nil {
		return nil, err
	}
	var all objects
	for _, ref := range st.Refs {
		if ref.CTE {
			continue
		}
		o, ties, err := r.resolveRef(st, names, ref)
		if err != nil {
			return nil, err
		}
		if ties {
			o.advances = ref.Kind == sqltext.Sequence && ref.Use == sqltext.Reads && !st.At(ref.From).Is("currval")
			all = append(all, o)
		}
	}
	return all, nil
}

func (r *run) resolveRef(st *sqltext.Statement, names *localNames, ref sqltext.Ref) (o object, ties bool, err error) {
	m := &r.pool.instance.mirror
	isDatabase := func(name string) bool { return names.databases[name] || m.Has(name) }
	qualifiers, name := ref.Name[:len(ref.Name)-1], ref.Last()
	if ref.Kind == sqltext.Function && ref.Use == sqltext.Reads && len(qualifiers) > 0 && !isDatabase(qualifiers[0]) {
		// Either schema.f(x) or column.f(); the second leaves the name unqualified.
		if o, ok := r.lookup(names, ref, r.settings.path.candidates(qualifiers, isDatabase)); ok {
			return o, true, nil
		}
		qualifiers = nil
	}
	places := r.settings.path.candidates(qualifiers, isDatabase)
	if ref.Kind == sqltext.Schema && len(qualifiers) == 0 && ref.Use == sqltext.Writes {
		places = r.settings.path.candidates([]string{name}, func(string) bool { return false })
	}
	lasting := slices.DeleteFunc(slices.Clone(places), func(p place) bool { return p == tempPlace })
	if len(lasting) == 0 || ref.Use == sqltext.Creates && st.Temp {
		lasting = []place{tempPlace}
	}
	o = object{Ref: ref, place: lasting[0]}
	if ref.Use != sqltext.Creates && ref.Kind != sqltext.Schema {
		found, ok := r.lookup(names, ref, places)
		macro, udf := false, false
		if ref.Kind == sqltext.Function || ref.Kind == sqltext.TableFunction {
			macro, udf = r.pool.instance.function(name)
		}
		if macro && ok && len(places) > 1 {
			// The names of local macros are known only roughly, and here it matters.
			if ok, err = r.precedesLocalMacro(found, places); err != nil {
				return o, false, err
			}
		}
		switch {
		case ok:
			return found, true, nil
		case len(places) == 1 && m.Has(o.database) && len(qualifiers) > 0:
			// Only a site can have it.
		case macro || udf:
			return object{Ref: ref, found: true}, true, nil
		case ref.Use != sqltext.Writes && (ref.Kind == sqltext.Function || ref.Kind == sqltext.TableFunction || ref.Kind == sqltext.Type):
			state := ref.Kind == sqltext.Function && r.readsState(name)
			return object{Ref: ref, found: true, state: state}, state || ref.Kind == sqltext.TableFunction && !portableTableFunctions[name], nil
		case ref.Kind == sqltext.Table && ref.Use != sqltext.Writes && (isSystemView(name) || o.database == "system" || isFileName(ref.Name)):
			return object{Ref: ref, found: true}, true, nil
		default:
			// Unless every place is a site's, the client reports the missing name.
			if st.Verb == "show" || slices.ContainsFunc(lasting, func(p place) bool { return p.database != "system" && !m.Has(p.database) }) {
				r.missed(lasting, len(qualifiers) > 0 && !isDatabase(qualifiers[0]))
				return object{Ref: ref}, true, nil
			}
		}
	}
	if o.site, _ = r.siteOf(o.database); o.site == nil && m.Has(o.database) {
		return o, false, duck.NewError("Catalog Error: database " + duck.QuoteName(o.database) + " is on a site that this pool's DSN does not name")
	}
	return o, true, nil
}

// lookup returns the first of the places that has the object.
func (r *run) lookup(names *localNames, ref sqltext.Ref, places []place) (object, bool) {
	for _, p := range places {
		o := object{Ref: ref, place: p}
		key := mirror.Key{Kind: ref.Kind, Database: p.database, Schema: p.schema, Name: ref.Last()}
		var x *mirror.Index
		if o.site, x = r.siteOf(p.database); x == nil {
			o.local, o.found = names.objects[key]
		} else if o.table, o.found = x.Lookup(key); !o.found && ref.Kind == sqltext.Function && ref.Use == sqltext.Writes {
			key.Kind = sqltext.TableFunction
			_, o.found = x.Lookup(key)
		}
		if o.found {
			return o, true
		}
	}
	return object{}, false
}

// precedesLocalMacro reports whether no local macro of the same name comes before a site's.
func (r *run) precedesLocalMacro(o object, places []place) (bool, error) {
	rows, err := r.local().Values(r.ctx,
		"SELECT database_name, schema_name FROM system.main.duckdb_functions() WHERE NOT internal AND lower(function_name) = ?", o.Last())
	for _, row := range rows {
		if slices.Contains(places[:slices.Index(places, o.place)], place{sqltext.Fold(text(row[0])), sqltext.Fold(text(row[1]))}) {
			return false, nil
		}
	}
	return true, err
}

// missed notes the sites that may have a name that is in no catalog. A strange qualifier may be the database of
// a site that has never been reached.
func (r *run) missed(places []place, strangeQualifier bool) {
	for _, p := range places {
		s, _ := r.siteOf(p.database)
		r.doubted = addSite(r.doubted, s)
	}
	if strangeQualifier {
		r.doubtUnreached()
	}
}

func (r *run) doubtUnreached() {
	for i, x := range r.catalogs {
		if x == nil {
			r.doubted = addSite(r.doubted, r.pool.sites[i])
		}
	}
}

func addSite(sites []*site, s *site) []*site {
	if s == nil || slices.Contains(sites, s) {
		return sites
	}
	return append(sites, s)
}

// siteOf finds the site that has the database with this folded name.
func (r *run) siteOf(database string) (*site, *mirror.Index) {
	for i, x := range r.catalogs {
		if x == nil {
			continue
		}
		for _, db := range x.Databases {
			if sqltext.Fold(db.Name) == database {
				return r.pool.sites[i], x
			}
		}
	}
	return nil, nil
}

// isFileName reports whether DuckDB would try a missing table's name as a file's.
func isFileName(name []string) bool {
	last := name[len(name)-1]
	return strings.Contains(last, ".") || len(name) > 1 && slices.Contains([]string{"csv", "tsv", "parquet", "json", "jsonl", "ndjson", "gz", "zst"}, last)
}

// portableTableFunctions read nothing but their arguments. Every other table function runs on the client.
var portableTableFunctions = map[string]bool{
	"range": true, "generate_series": true, "unnest": true, "repeat": true, "repeat_row": true,
	"json_each": true, "json_tree": true, "test_all_types": true, duck.InputFunction: true,
}

// readsState reports whether a built-in function's value depends on the connection that calls it.
func (r *run) readsState(function string) bool {
	switch function {
	case "getvariable", "current_setting", "current_database", "current_catalog", "current_schema", "current_schemas",
		"in_search_path", "current_query", "current_query_id", "current_connection_id", "current_transaction_id", "txid_current",
		"nextval", "currval", "setval", "setseed", "write_log", "getenv", "json_serialize_plan",
		"format_type", "pg_get_viewdef", "pg_get_constraintdef":
		return true
	case "now", "today", "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp", "ago",
		"get_current_time", "get_current_timestamp", "transaction_timestamp", "current_localtime", "current_localtimestamp":
		// A transaction has one clock reading, wherever its statements run.
		return r.inTransaction()
	case "random":
		return r.conn.state.seeded
	}
	return false
}
