// Package trino lets a hybridduck server front one catalog of a Trino cluster:
//
//	lake, err := trino.Open("trino://ann@trino.example.com:8443/hive?password_file=/run/secrets/trino")
//	s, err := server.Start(server.Config{Databases: []server.Database{{Name: "lake", Engine: lake}}})
//
// Trino is given only the operators, functions and types on which it agrees exactly with DuckDB. See docs/trino.md.
package trino

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/duckdb/duckdb-go/v2"
	trinogo "github.com/trinodb/trino-go-client/trino"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/foreign"
	"github.com/hybridduck/hybridduck/rewrite"
)

// An Engine is a Trino catalog, for a server.Database.
type Engine struct {
	client *client
	// parser turns the text that Trino returns into DuckDB's types.
	parser *duckdb.Connector

	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// Open takes trino://USER@HOST:PORT/CATALOG[/SCHEMA][?OPTIONS], and does not yet connect.
func Open(url string) (*Engine, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("the URL of a Trino catalog is wrong: %w", err)
	}
	e := &Engine{}
	if e.client, err = newClient(config); err != nil {
		return nil, err
	}
	// With one thread, a query that waits for Trino holds up no other.
	if e.parser, err = duckdb.NewConnector("?threads=1&enable_external_access=false", nil); err != nil {
		return nil, errors.Join(err, e.client.close())
	}
	return e, nil
}

// SecretFiles returns the file that holds the password or the JWT, if there is one.
func (e *Engine) SecretFiles() []string {
	if path := cmp.Or(e.client.passwordFile, e.client.jwtFile); path != "" {
		return []string{path}
	}
	return nil
}

// Close waits for the queries of a server that has been closed to be cancelled.
func (e *Engine) Close() error {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.running.Wait()
	return errors.Join(e.client.close(), e.parser.Close())
}

// Costs implements foreign.Engine.
func (*Engine) Costs() foreign.Costs {
	return foreign.Costs{Query: 0.1, Fetched: 2e-6, Sent: 20e-6, MostSent: 50_000}
}

// Tables implements foreign.Engine. If the URL names a schema, its tables are in main.
func (e *Engine) Tables(ctx context.Context) ([]*foreign.Table, error) {
	where := "table_schema NOT IN ('information_schema', 'pg_catalog')"
	if e.client.schema != "" {
		where = "table_schema = " + algebra.Quote(e.client.schema)
	}
	tables, err := e.list(ctx, where)
	return tables, e.client.explain(err)
}

func (e *Engine) list(ctx context.Context, where string) (tables []*foreign.Table, err error) {
	query := "SELECT table_schema, table_name, column_name, data_type FROM " + algebra.Identifier(e.client.catalog) +
		".information_schema.columns WHERE " + where + " ORDER BY table_schema, table_name, ordinal_position"
	err = e.client.query(ctx, query, func(row []sql.NullString) error {
		if len(row) != 4 {
			return errors.New("its list of columns has another shape")
		}
		schema, name := row[0].String, row[1].String
		if e.client.schema != "" {
			schema = "main"
		}
		if n := len(tables); n == 0 || tables[n-1].Schema != schema || tables[n-1].Name != name {
			tables = append(tables, &foreign.Table{Schema: schema, Name: name})
		}
		t := tables[len(tables)-1]
		t.Columns = append(t.Columns, foreign.Column{Name: row[2].String, Type: nativeType(row[3].String).name, Native: row[3].String})
		return nil
	})
	return tables, err
}

func (e *Engine) qualified(t *foreign.Table) string {
	return rewrite.QualifiedName([]string{e.client.catalog, cmp.Or(e.client.schema, t.Schema), t.Name})
}

// Statistics implements foreign.Engine.
func (e *Engine) Statistics(ctx context.Context, t *foreign.Table) (foreign.Statistics, error) {
	stats := foreign.Statistics{Columns: make([]foreign.ColumnStatistics, len(t.Columns))}
	now, err := e.list(ctx, "table_schema = "+algebra.Quote(cmp.Or(e.client.schema, t.Schema))+" AND table_name = "+algebra.Quote(t.Name))
	if err != nil {
		return stats, e.client.explain(err)
	}
	if len(now) != 1 || !slices.Equal(now[0].Columns, t.Columns) {
		return stats, foreign.ErrChanged
	}
	// The columns are name, bytes, distinct values, share of NULLs, rows, least and greatest. The row without a name counts the rows.
	err = e.client.query(ctx, "SHOW STATS FOR "+e.qualified(t), func(row []sql.NullString) error {
		if len(row) < 7 {
			return nil
		}
		number := func(i int) float64 {
			v, _ := strconv.ParseFloat(row[i].String, 64)
			return v
		}
		if !row[0].Valid {
			stats.Rows = number(4)
		} else if i := slices.IndexFunc(t.Columns, func(c foreign.Column) bool { return c.Name == row[0].String }); i >= 0 {
			stats.Columns[i] = foreign.ColumnStatistics{Distinct: number(2), Min: row[5].String, Max: row[6].String}
		}
		return nil
	})
	if _, refused := errors.AsType[*trinogo.ErrTrino](err); refused {
		return stats, nil // A table can be read without them.
	}
	return stats, e.client.explain(err)
}
