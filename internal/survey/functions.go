package survey

import (
	"context"
	"database/sql"
	"sync"

	"github.com/duckdb/duckdb-go/v2/mapping"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/rewrite"
)

const listFunctions = `SELECT function_name, bool_or(function_type = 'aggregate'),
	coalesce(bool_or(stability = 'VOLATILE'), false), coalesce(bool_and(stability = 'CONSISTENT'), true)
FROM system.main.duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'window')`

// Builtins describes the functions that every DuckDB of this build has. The first call takes some 50 ms.
var Builtins = sync.OnceValues(func() (map[string]rewrite.Function, error) {
	db, err := sql.Open("duckdb", "?threads=1")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	rows, err := db.Query(listFunctions + " GROUP BY 1")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	functions := map[string]rewrite.Function{}
	for rows.Next() {
		var name string
		var f rewrite.Function
		if err := rows.Scan(&name, &f.Aggregate, &f.Volatile, &f.Portable); err != nil {
			return nil, err
		}
		// DuckDB marks these as consistent, but they read the clock or the connection.
		f.Portable = f.Portable && name != "age" && name != "current_setting" && name != "getvariable"
		functions[name] = f
	}
	return functions, rows.Err()
})

// ExtensionFunction describes a function that an extension added to conn's DuckDB, and so runs only there.
func ExtensionFunction(ctx context.Context, conn *duck.Conn, name string) (rewrite.Function, error) {
	rows, err := conn.Values(ctx, listFunctions+" AND function_name = ? GROUP BY 1", name)
	if err != nil || len(rows) == 0 {
		return rewrite.Function{Volatile: true}, err
	}
	return rewrite.Function{Aggregate: rows[0][1] == true, Volatile: rows[0][2] == true}, nil
}

// Version is what this build's DuckDB gives for version().
func Version() string { return mapping.LibraryVersion() }
