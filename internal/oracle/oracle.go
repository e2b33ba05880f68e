// Package oracle tests hybridduck against its promise: one plain DuckDB with the sites' databases attached.
package oracle

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
)

// Placements are all the rules that a statement can run under.
var Placements = []hybridduck.Placement{
	hybridduck.PlacementCost, hybridduck.PlacementGreedy, hybridduck.PlacementLocal, hybridduck.PlacementRemote,
}

// A Pair is a hybridduck connection and a plain one that are given the same statements.
type Pair struct {
	Hybrid, Plain     *sql.Conn
	HybridDB, PlainDB *sql.DB
	Sites             []*server.Server
	// Stats are those of the last statement on Hybrid.
	Stats hybridduck.Stats

	t   testing.TB
	ctx context.Context
}

// New starts one site for each database name, "cloud" by default, and connects with the DSN options.
func New(t testing.TB, options string, databases ...string) *Pair {
	t.Helper()
	if databases == nil {
		databases = []string{"cloud"}
	}
	p := &Pair{t: t, ctx: context.Background(), PlainDB: Open(t, "duckdb", "")}
	for _, name := range databases {
		p.Sites = append(p.Sites, sitetest.Start(t, name))
		_, err := p.PlainDB.Exec("ATTACH ':memory:' AS " + name)
		require.NoError(t, err)
	}
	p.HybridDB = Open(t, "hybridduck", p.DSN(options))
	p.Hybrid, p.Plain = Connect(t, p.HybridDB), Connect(t, p.PlainDB)
	return p
}

// DSN names the pair's sites, after the given options.
func (p *Pair) DSN(options string) string {
	for _, site := range p.Sites {
		options += "&remote=" + site.URL()
	}
	return "?" + options
}

// Other is another client of the same sites, with its own local database on the hybrid side.
func (p *Pair) Other() *Pair {
	o := *p
	o.HybridDB = Open(p.t, "hybridduck", p.DSN(""))
	o.Hybrid, o.Plain = Connect(p.t, o.HybridDB), Connect(p.t, p.PlainDB)
	return &o
}

// Sibling is another connection of the same pools.
func (p *Pair) Sibling() *Pair {
	o := *p
	o.Hybrid, o.Plain = Connect(p.t, p.HybridDB), Connect(p.t, p.PlainDB)
	return &o
}

// With is the same pair under another placement.
func (p *Pair) With(placement hybridduck.Placement) *Pair {
	o := *p
	o.ctx = hybridduck.WithPlacement(p.ctx, placement)
	return &o
}

// Open opens a pool that is closed with the test.
func Open(t testing.TB, driver, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

// Connect takes a connection that is closed with the test.
func Connect(t testing.TB, db *sql.DB) *sql.Conn {
	t.Helper()
	c, err := db.Conn(context.Background())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() }) // The test may have closed it.
	return c
}

// A Result is all that a caller sees of a statement, as text.
type Result struct {
	Columns, Rows []string
	Err           error
}

// A Queryer is a pool, a connection or a transaction.
type Queryer interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Fetch runs a query to its end.
func Fetch(ctx context.Context, c Queryer, query string, args ...any) (r Result) {
	rows, err := c.QueryContext(ctx, query, args...)
	if err != nil {
		return Result{Err: err}
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return Result{Err: err}
	}
	values, targets := make([]any, len(types)), make([]any, len(types))
	for i, t := range types {
		r.Columns, targets[i] = append(r.Columns, t.Name()+" "+t.DatabaseTypeName()), &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return Result{Err: err}
		}
		cells := make([]string, len(values))
		for i, v := range values {
			cells[i] = show(v)
		}
		r.Rows = append(r.Rows, strings.Join(cells, " "))
	}
	r.Err = rows.Err()
	return r
}

// show keeps nine digits of a float, since a sum depends on its order.
func show(v any) string {
	if k := reflect.ValueOf(v).Kind(); k == reflect.Float32 || k == reflect.Float64 {
		return fmt.Sprintf("%T(%.9g)", v, v)
	}
	if d, ok := v.(duckdb.Decimal); ok {
		v = d.String()
	}
	return fmt.Sprintf("%T(%v)", v, v)
}

// Same checks that a statement has the same outcome on both sides, be it an error, and returns it.
func (p *Pair) Same(query string, args ...any) Result {
	p.t.Helper()
	return p.compare(false, query, args)
}

// Query checks that a statement succeeds, with the same rows in any order.
func (p *Pair) Query(query string, args ...any) {
	p.t.Helper()
	require.NoError(p.t, p.Same(query, args...).Err, query)
}

// Ordered is Query for rows whose order matters.
func (p *Pair) Ordered(query string, args ...any) {
	p.t.Helper()
	require.NoError(p.t, p.compare(true, query, args).Err, query)
}

// Fails checks that a statement fails, with the same class of error.
func (p *Pair) Fails(query string, args ...any) {
	p.t.Helper()
	require.Error(p.t, p.Same(query, args...).Err, query)
}

// Exec checks that a statement succeeds, with the same count.
func (p *Pair) Exec(query string, args ...any) {
	p.t.Helper()
	want, err := p.Plain.ExecContext(p.ctx, query, args...)
	require.NoError(p.t, err, "plain DuckDB: %s", query)
	got, err := p.Hybrid.ExecContext(hybridduck.WithStats(p.ctx, &p.Stats), query, args...)
	require.NoError(p.t, err, query)
	wantCount, _ := want.RowsAffected()
	gotCount, _ := got.RowsAffected()
	require.Equal(p.t, wantCount, gotCount, query)
}

// Script is Exec for each of its statements, which end with ";\n".
func (p *Pair) Script(statements string) {
	p.t.Helper()
	for statement := range strings.SplitSeq(statements, ";\n") {
		if strings.TrimSpace(statement) != "" {
			p.Exec(statement)
		}
	}
}

// Refuses checks that hybridduck alone fails a statement, with an error that holds the text.
func (p *Pair) Refuses(text, query string, args ...any) {
	p.t.Helper()
	require.ErrorContains(p.t, Fetch(p.ctx, p.Hybrid, query, args...).Err, text, query)
}

func (p *Pair) compare(ordered bool, query string, args []any) Result {
	p.t.Helper()
	want := Fetch(p.ctx, p.Plain, query, args...)
	got := Fetch(hybridduck.WithStats(p.ctx, &p.Stats), p.Hybrid, query, args...)
	if want.Err != nil {
		require.Error(p.t, got.Err, "%s\nwant %v", query, want.Err)
		if w, ok := errors.AsType[*duckdb.Error](want.Err); ok {
			g, ok := errors.AsType[*duckdb.Error](got.Err)
			require.True(p.t, ok && g.Type == w.Type, "%s\ngot %v\nwant %v", query, got.Err, want.Err)
		}
		return got
	}
	require.NoError(p.t, got.Err, query)
	require.Equal(p.t, want.Columns, got.Columns, query)
	if !ordered {
		slices.Sort(want.Rows)
		slices.Sort(got.Rows)
	}
	require.Equal(p.t, want.Rows, got.Rows, "%s\n%v", query, args)
	return got
}
