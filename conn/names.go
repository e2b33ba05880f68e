package conn

import (
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// localNames is a reading of the client's catalog, without the mirrors or the macros. It is immutable.
type localNames struct {
	changes   uint64 // the instance's count when it was read
	databases map[string]bool
	objects   map[mirror.Key]localObject
	temporary []string // the statements that make the temporary tables and views
	secure    bool     // some view is secure
	collated  bool     // some table or view has a collation
}

type localObject struct {
	view     bool
	states   bool // a table that may hold aggregate states
	ownRowid bool // a table that may have a column named rowid
}

var localKinds = map[string]sqltext.Kind{
	"table": sqltext.Table, "view": sqltext.Table, "type": sqltext.Type, "sequence": sqltext.Sequence, "index": sqltext.Index,
}

const listNames = `
SELECT kind, database_name, schema_name, name, contains(lower(sql), 'rowid'), contains(sql, 'COLLATE'),
	CASE WHEN database_name = 'temp' THEN sql END, starts_with(sql, 'CREATE SECURE') OR starts_with(sql, 'CREATE TEMP SECURE'),
	contains(sql, '` + stateType + `')
FROM (
	SELECT 'table' AS kind, database_name, schema_name, table_name AS name, sql, table_oid AS oid FROM system.main.duckdb_tables()
	UNION ALL SELECT 'view', database_name, schema_name, view_name, sql, view_oid FROM system.main.duckdb_views() WHERE NOT internal
	UNION ALL SELECT 'type', database_name, schema_name, type_name, NULL, 0 FROM system.main.duckdb_types() WHERE NOT internal
	UNION ALL SELECT 'sequence', database_name, schema_name, sequence_name, NULL, 0 FROM system.main.duckdb_sequences()
	UNION ALL SELECT 'index', database_name, schema_name, index_name, NULL, 0 FROM system.main.duckdb_indexes()
	UNION ALL SELECT 'database', database_name, '', '', NULL, 0 FROM system.main.duckdb_databases()
) ORDER BY oid ASC`

// localNames returns the client's catalog as the connection sees it.
func (r *run) localNames() (*localNames, error) {
	c, in := r.conn, r.pool.instance
	changes := in.catalogChanges.Load()
	if c.names != nil && c.names.changes == changes {
		return c.names, nil
	}
	common := !c.state.temporaries && (c.tx == nil || !c.tx.changedCatalog)
	if names := in.names.Load(); common && names != nil && names.changes == changes {
		c.names = names
		return names, nil
	}
	rows, err := r.local().Ask(r.ctx, listNames)
	if err != nil {
		return nil, err
	}
	names := &localNames{changes: changes, databases: map[string]bool{}, objects: map[mirror.Key]localObject{}}
	for _, row := range rows {
		kind := text(row[0])
		key := mirror.NewKey(localKinds[kind], text(row[1]), text(row[2]), text(row[3]))
		switch {
		case in.mirror.Has(key.Database):
		case kind == "database":
			names.databases[key.Database] = true
		default:
			names.objects[key] = localObject{view: kind == "view", ownRowid: row[4] == true, states: row[8] == true}
			names.collated = names.collated || row[5] == true
			names.secure = names.secure || row[7] == true
			if row[6] != nil {
				names.temporary = append(names.temporary, text(row[6]))
			}
		}
	}
	if c.names = names; common && c.tx == nil {
		in.names.Store(names)
	}
	return names, nil
}

// isSystemView reports whether DuckDB itself has a view of this name, in a schema that is always searched.
func isSystemView(name string) bool {
	return slices.ContainsFunc([]string{"duckdb_", "sqlite_", "pg_", "pragma_"}, func(prefix string) bool {
		return strings.HasPrefix(name, prefix)
	})
}
