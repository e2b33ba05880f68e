package foreign

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/rewrite"
)

const (
	// TableFunction reads an engine's table, given its database, schema and name.
	TableFunction = "hybridduck_foreign"
	// unknownRows is assumed of a table without statistics, so that nothing fetches it lightly.
	unknownRows = 10_000_000
	// unknownDistinct is the share of distinct values assumed of a column, so that grouping by it seems to pay.
	unknownDistinct = 0.1
	// statisticsAge is how long a table's statistics serve, and its columns are trusted.
	statisticsAge = time.Minute
)

// A Database is an engine under the name that the server gives it.
type Database struct {
	Name   string
	Engine Engine

	mu      sync.Mutex
	listed  []*Table
	tables  map[[2]string]*table
	changed bool // a table was found to differ from the listing
}

// A table is a listed table and what has been learnt of it.
type table struct {
	*Table
	database *Database

	stats   Statistics // guarded by database.mu, as is fetched
	fetched time.Time
}

// List asks the engine for its tables. If they have changed, it writes their views to a new DuckDB file at path,
// and returns the function to call when that file is attached.
func (d *Database) List(ctx context.Context, path string) (adopt func(), err error) {
	listed, err := d.Engine.Tables(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	same := d.tables != nil && reflect.DeepEqual(listed, d.listed)
	d.changed = false
	d.mu.Unlock()
	if same {
		return nil, nil
	}
	tables := map[[2]string]*table{}
	for _, t := range listed {
		tables[[2]string{t.Schema, t.Name}] = &table{Table: t, database: d}
	}
	if err := writeViews(ctx, path, &Database{Name: d.Name, Engine: d.Engine, listed: listed, tables: tables}); err != nil {
		return nil, err
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.listed, d.tables = listed, tables
	}, nil
}

// writeViews uses a DuckDB of its own, since the server's only ever sees the database as read-only.
func writeViews(ctx context.Context, path string, d *Database) (err error) {
	db, err := duckdb.NewConnector("?threads=1", nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	conn, err := Connect(db)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	if _, err := NewSession(conn, []*Database{d}); err != nil {
		return err
	}
	script := []string{"ATTACH " + duck.QuoteString(path) + " AS views", "BEGIN"}
	for _, t := range d.listed {
		script = append(script, "CREATE SCHEMA IF NOT EXISTS views."+duck.QuoteName(t.Schema),
			fmt.Sprintf("CREATE VIEW %s AS FROM system.main.%s(%s, %s, %s)", rewrite.QualifiedName([]string{"views", t.Schema, t.Name}),
				TableFunction, duck.QuoteString(d.Name), duck.QuoteString(t.Schema), duck.QuoteString(t.Name)))
	}
	for _, sql := range append(script, "COMMIT", "DETACH views") {
		if _, err := conn.Run(ctx, sql, nil, nil); err != nil {
			return err
		}
	}
	return nil
}

// Connect opens a connection that can read and fill relations.
func Connect(db *duckdb.Connector) (*duck.Conn, error) {
	raw, err := db.Connect(context.Background())
	if err != nil {
		return nil, err
	}
	conn, err := duck.Wrap(raw.(*duckdb.Conn))
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return conn, nil
}

// Changed reports whether a statement has found the listing to be out of date.
func (d *Database) Changed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changed
}

// Rows estimates a table's rows without asking the engine.
func (d *Database) Rows(schema, name string) int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.tables[[2]string{schema, name}]; t != nil {
		return t.stats.rows()
	}
	return unknownRows
}

func (s Statistics) rows() int64 {
	if s.Rows < 1 {
		return unknownRows
	}
	return int64(min(s.Rows, 1e18))
}

func (d *Database) table(schema, name string) *table {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.tables[[2]string{schema, name}]
}

func (t *table) source(site algebra.Site) *algebra.Source {
	s := &algebra.Source{Site: site, SQL: rewrite.QualifiedName([]string{t.database.Name, t.Schema, t.Name}), Label: t.Name, Table: true}
	for _, c := range t.Columns {
		s.Columns = append(s.Columns, algebra.Column{Name: c.Name, Type: c.Type})
	}
	return s
}

// statistics also checks that the table is as listed, since its types decide what the engine is asked.
func (t *table) statistics(ctx context.Context) (Statistics, error) {
	d := t.database
	d.mu.Lock()
	stats, fresh := t.stats, time.Since(t.fetched) < statisticsAge
	d.mu.Unlock()
	if fresh {
		return stats, nil
	}
	stats, err := d.Engine.Statistics(ctx, t.Table)
	d.mu.Lock()
	defer d.mu.Unlock()
	if errors.Is(err, ErrChanged) {
		d.changed = true
		return stats, duck.NewError(fmt.Sprintf("IO Error: %s has been changed or dropped; run the statement again", t.source(0).SQL))
	} else if err == nil {
		t.stats, t.fetched = stats, time.Now()
	}
	return stats, err
}

// summaryRow puts statistics in the form that survey.SummarySQL gives for a stored table.
func (s Statistics) summaryRow() []driver.Value {
	row := []driver.Value{s.rows()}
	for _, c := range s.Columns {
		if c.Distinct == 0 {
			c.Distinct = float64(s.rows()) * unknownDistinct
		}
		text, _ := json.Marshal(struct { // A value that JSON lacks leaves the column unknown.
			Unique float64         `json:"approx_unique"`
			Min    json.RawMessage `json:"min,omitempty"`
			Max    json.RawMessage `json:"max,omitempty"`
		}{math.Ceil(c.Distinct), jsonValue(c.Min), jsonValue(c.Max)})
		row = append(row, string(text))
	}
	return row
}

// jsonValue leaves a number as it is, and quotes anything else.
func jsonValue(text string) json.RawMessage {
	if text == "" || json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	quoted, _ := json.Marshal(text) // It cannot fail.
	return quoted
}
