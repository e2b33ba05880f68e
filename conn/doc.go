// Package conn is the database/sql glue: it routes each statement, runs its parts on the client and on the sites,
// and keeps their transactions in step. Programs use it through package hybridduck.
//
// A statement is outlined (internal/sqltext) and its names are resolved against the search path, before DuckDB
// prepares anything. It then takes one of four routes:
//
//   - Local: it names nothing on a site and binds no mirror table. duckdb-go runs it untouched.
//   - One site: all that it names is on one site, which gets the original text and arguments.
//   - Planned: DuckDB binds it to canonical SQL, which the planner cuts into fragments. A write is a planned
//     read that is delivered to the target's site, followed by a write there.
//   - Plain scan: whatever the planner declines runs locally, over the mirror's views.
package conn
