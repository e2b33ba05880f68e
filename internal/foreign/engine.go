// Package foreign shows the tables of another query engine in a server's DuckDB, and plans queries over them.
//
// Each table is a view, in a read-only database, over a table function that fetches the columns in use. That
// alone gives right answers, slowly. A [Session] does better with the driver's own planner: the server's DuckDB
// takes the place of the client, and each engine is a site that can run only what its [Dialect] allows.
package foreign

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
)

// An Engine is a query engine that is not DuckDB. It is safe for concurrent use.
type Engine interface {
	// Tables lists what the engine serves, in a stable order.
	Tables(ctx context.Context) ([]*Table, error)
	// Statistics describes a table without reading it. It returns ErrChanged if t is out of date.
	Statistics(ctx context.Context, t *Table) (Statistics, error)
	Costs() Costs
	// Dialect starts the translation of one query.
	Dialect(q Query) Dialect
}

var (
	// ErrChanged means that a table has gone, or has other columns than were listed.
	ErrChanged = errors.New("the table has changed")
	// ErrTooLarge means that an engine cannot take the rows that a plan sends it.
	ErrTooLarge = errors.New("the engine cannot take these rows")
)

// A Table is one of an engine's tables or views. It is immutable.
type Table struct {
	Schema, Name string
	Columns      []Column
}

// A Column has a DuckDB type, and the engine's own.
type Column struct{ Name, Type, Native string }

// Statistics are an engine's estimates. A zero value is unknown.
type Statistics struct {
	Rows    float64
	Columns []ColumnStatistics // one for each column
}

// ColumnStatistics are the estimates for one column.
type ColumnStatistics struct {
	Distinct float64
	Min, Max string
}

// Costs are an engine's rough times in seconds, and its limit.
type Costs struct {
	Query    float64 // to start one
	Fetched  float64 // for each value that it returns
	Sent     float64 // for each value that it is sent
	MostSent int     // rows in one transfer
}

// A Query is an operator tree, and what a Dialect needs to know about it.
type Query struct {
	*algebra.Query
	// Table returns the engine's table that a scan reads, or nil.
	Table func(*algebra.Source) *Table
	// Constant gives DuckDB's value of an expression that reads no column.
	Constant func(*algebra.Expr) (Constant, bool)
}

// A Constant is a value as duckdb-go gives it, and its type.
type Constant struct {
	Value driver.Value
	Type  string
}

// Rows are what a transfer sends to an engine.
type Rows struct {
	Columns []duck.Column
	Values  [][]driver.Value
}

// A Dialect translates one query for an engine.
type Dialect interface {
	// Can reports whether the engine computes n exactly as DuckDB does, or for a transfer, can hold its columns.
	// It is asked about an operator only after those that define the columns that it reads.
	Can(n *algebra.Node) bool
	// Compile translates a tree whose leaves are scans and the transfers in sent. It may return ErrTooLarge.
	Compile(root *algebra.Node, cols []algebra.Col, sent map[*algebra.Node]Rows) (Fetch, error)
}

// A Fetch is a query that an engine can run.
type Fetch interface {
	// Columns are c0, c1 and so on. There is at least one.
	Columns() []duck.Column
	// Run streams some of the columns into a relation, and finishes it. The end of ctx ends the query in the engine.
	Run(ctx context.Context, columns []int, into *duck.Relation)
}
