// Package bench times TPC queries whose tables are split between a client and a site behind an emulated link.
package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/rowset"
)

// A Workload is a schema, its data and its queries.
type Workload struct {
	Name     string
	queries  string // the table function that lists them
	generate string // with %g for the scale factor
}

// Workloads lists what can be timed.
var Workloads = []Workload{
	{"tpch", "tpch_queries", "CALL dbgen(sf = %g)"},
	{"tpch-skewed", "tpch_queries", "CALL dbgen(sf = %g);" + skew},
	{"tpcds", "tpcds_queries", "CALL dsdgen(sf = %g)"},
}

// skew draws TPC-H's foreign keys again from a power law, under which 1% of the keys have 22% of the rows.
const skew = `
	CREATE TEMP MACRO skewed(seed, n) AS floor(n * pow(hash(seed) / 18446744073709551616, 3))::BIGINT;
	UPDATE customer SET c_nationkey = skewed(c_custkey, 25);
	UPDATE supplier SET s_nationkey = skewed(s_suppkey, 25);
	UPDATE orders SET o_custkey = 1 + skewed(o_orderkey, (SELECT count(*) FROM customer));
	SET VARIABLE offers = (SELECT count(*) FROM partsupp);
	CREATE OR REPLACE TABLE lineitem AS
		SELECT l.* EXCLUDE (n) REPLACE (ps_partkey AS l_partkey, ps_suppkey AS l_suppkey)
		FROM (SELECT *, skewed(rowid, getvariable('offers')) AS n FROM lineitem) l
		JOIN (SELECT *, row_number() OVER () - 1 AS n FROM partsupp) USING (n)
		ORDER BY l_orderkey, l_linenumber`

var factTables = strings.Fields(`lineitem orders partsupp inventory
	store_sales store_returns catalog_sales catalog_returns web_sales web_returns`)

// remoteTables returns those of tables that a layout puts on the site: facts, dimensions, all or random:SEED.
func remoteTables(tables []string, layout string) ([]string, error) {
	tables = slices.Clone(tables)
	switch layout {
	case "all":
		return tables, nil
	case "facts", "dimensions":
		return slices.DeleteFunc(tables, func(t string) bool { return slices.Contains(factTables, t) != (layout == "facts") }), nil
	}
	text, ok := strings.CutPrefix(layout, "random:")
	seed, err := strconv.ParseUint(text, 10, 64)
	if !ok || err != nil {
		return nil, fmt.Errorf("layout %q is not one of facts, dimensions, all and random:SEED", layout)
	}
	rand.New(rand.NewPCG(seed, seed)).Shuffle(len(tables), func(i, j int) { tables[i], tables[j] = tables[j], tables[i] })
	return tables[:len(tables)/2], nil
}

// database returns the path of a file under dir, running script to fill it if it is not there yet.
func database(ctx context.Context, dir, name, script string) (string, error) {
	path := filepath.Join(dir, name+".duckdb")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	// A run that is cut short must not leave a file that looks whole.
	scratch, err := os.MkdirTemp(dir, "making")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	part := filepath.Join(scratch, "part.duckdb")
	db, err := sql.Open("duckdb", "")
	if err != nil {
		return "", err
	}
	_, err = db.ExecContext(ctx, "ATTACH "+duck.QuoteString(part)+"; USE part; "+script)
	if err := errors.Join(err, db.Close()); err != nil {
		return "", err
	}
	return path, os.Rename(part, path)
}

func column(ctx context.Context, db *sql.DB, query string) (values []string, err error) {
	rows, err := fetch(ctx, db, query)
	for _, row := range rows {
		values = append(values, fmt.Sprint(row[0]))
	}
	return values, err
}

func fetch(ctx context.Context, db *sql.DB, query string) ([][]any, error) {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	return rowset.Read(rows)
}
