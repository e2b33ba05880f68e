package trino_test

import (
	"context"
	"database/sql"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// export writes the rows of a query on Trino to a CSV file, and returns a DuckDB query that reads them.
func export(t testing.TB, query string) string {
	rows, err := direct(t).Query(query)
	require.NoError(t, err)
	defer rows.Close()
	types, err := rows.ColumnTypes()
	require.NoError(t, err)
	record, targets, columns := make([]string, len(types)), make([]any, len(types)), make([]string, len(types))
	for i, c := range types {
		typ := c.DatabaseTypeName()
		if precision, scale, ok := c.DecimalSize(); ok && typ == "DECIMAL" {
			typ = fmt.Sprintf("DECIMAL(%d,%d)", precision, scale)
		}
		targets[i], columns[i] = &record[i], fmt.Sprintf("%s: '%s'", c.Name(), typ)
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "rows.csv"))
	require.NoError(t, err)
	defer file.Close()
	out := csv.NewWriter(file)
	for rows.Next() {
		require.NoError(t, rows.Scan(targets...))
		require.NoError(t, out.Write(record))
	}
	out.Flush()
	require.NoError(t, rows.Err())
	return fmt.Sprintf("FROM read_csv('%s', header = false, auto_detect = false, columns = {%s})", file.Name(), strings.Join(columns, ", "))
}

func tpchQueries(t testing.TB, plain *sql.Conn) (queries []string) {
	rows, err := plain.QueryContext(context.Background(), "SELECT query FROM tpch_queries() ORDER BY query_nr")
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var query string
		require.NoError(t, rows.Scan(&query))
		queries = append(queries, query)
	}
	require.Len(t, queries, 22)
	return queries
}

func TestTPCH(t *testing.T) {
	const lineitems = 60175
	l := newLake(t, "tpch/tiny", "&cache=off")
	for _, table := range strings.Fields("lineitem orders partsupp") {
		exec(t, l.plain, "CREATE TABLE lake."+table+" AS "+export(t, "SELECT * FROM tpch.tiny."+table))
		l.both("CREATE VIEW " + table + " AS FROM lake." + table)
		l.same(t, "SELECT count(*) FROM lake."+table) // A client waits only so long for statistics.
	}
	for _, table := range strings.Fields("customer part supplier nation region") {
		rows := export(t, "SELECT * FROM tpch.tiny."+table)
		exec(t, l.plain, "CREATE TABLE lake."+table+" AS "+rows)
		l.both("CREATE TABLE " + table + " AS " + rows)
	}
	t.Run("small tables local", func(t *testing.T) {
		for i, query := range tpchQueries(t, l.plain) {
			t.Run(fmt.Sprint(i+1), func(t *testing.T) {
				seen := l.same(t, query)
				t.Logf("%d rows left Trino in %d queries", seen.rows, len(seen.queries))
				require.NotEmpty(t, seen.queries)
				require.Less(t, seen.rows, lineitems/2)
			})
		}
	})

	t.Run("pushed", func(t *testing.T) {
		l.both("CREATE TABLE cloud.wanted AS SELECT range * 7 AS k FROM range(100)", "CREATE VIEW cloud.recent AS FROM lake.orders WHERE o_orderdate > '1998-07-25'")
		for _, query := range []string{
			"SELECT o_orderkey, o_comment FROM orders ORDER BY o_totalprice DESC, o_orderkey LIMIT 5 OFFSET 3",
			"SELECT count(*) FROM (FROM lineitem LIMIT 10)",
			"SELECT o_orderstatus, o_orderpriority, count(*), avg(o_totalprice) FROM orders GROUP BY ROLLUP (1, 2)",
			"SELECT DISTINCT l_shipmode FROM lineitem",
			"SELECT DISTINCT ON (l_shipmode) l_shipmode, l_comment FROM lineitem ORDER BY l_shipmode, l_orderkey, l_linenumber",
			"SELECT l_returnflag FROM lineitem EXCEPT SELECT o_orderstatus FROM orders",
			"SELECT l_shipmode, avg(l_tax), count(*) FROM lineitem JOIN cloud.wanted ON k = l_orderkey GROUP BY 1",
			"SELECT l_comment FROM lineitem JOIN cloud.wanted ON k = l_orderkey WHERE regexp_matches(l_comment, 'a.*b')",
			"SELECT n_name, avg(l_quantity), avg(l_tax::DOUBLE) FROM lineitem JOIN nation ON n_nationkey = l_linenumber GROUP BY 1",
			"SELECT o_orderkey, rank() OVER (ORDER BY o_totalprice) FROM cloud.recent",
			"SELECT o_orderkey, random() < 2 FROM orders WHERE o_custkey = 4",
		} {
			require.Less(t, l.same(t, query).rows, 200, query)
		}
		require.Less(t, l.same(t, "SELECT o_comment FROM lake.orders WHERE o_custkey = ? AND o_clerk > ?", 4, "Clerk").rows, 200)
		require.Less(t, l.same(t, "SELECT o_comment FROM range(?) r(k) JOIN lake.orders ON k = o_orderkey", 40).rows, 200)
		l.both("CREATE TABLE cloud.few AS FROM lake.orders WHERE o_custkey = 4", "INSERT INTO cloud.few SELECT * FROM lake.orders WHERE o_custkey = 7")
		require.Less(t, l.take().rows, 200)
		l.same(t, "FROM cloud.few")
	})

	t.Run("pages", func(t *testing.T) {
		seen := l.same(t, "FROM lake.lineitem ORDER BY l_orderkey DESC, l_linenumber")
		require.Greater(t, seen.pages, 1)
		// The planner declines this one, which leaves the plain scan.
		l.same(t, "PIVOT (SELECT o_orderstatus, o_orderpriority FROM lake.orders) ON o_orderstatus")
	})

	t.Run("more keys than Trino takes", func(t *testing.T) {
		l.both("CREATE TABLE cloud.many AS SELECT range AS k FROM range(60000)", "CREATE TABLE cloud.long AS SELECT repeat('x', 9999) || range AS s FROM range(200)")
		l.same(t, "SELECT count(*) FROM lineitem JOIN cloud.many ON k = l_orderkey")
		l.same(t, "SELECT count(*) FROM lineitem WHERE l_orderkey IN (SELECT unnest(range(k * 100, k * 100 + 700)) FROM cloud.wanted)")
		l.same(t, "SELECT count(*) FROM lineitem JOIN cloud.long ON s = l_comment")
	})

	l.both("USE lake")
	queries := tpchQueries(t, l.plain)
	for _, n := range []int{13, 15, 16, 20, 21} {
		t.Run(fmt.Sprint("all tables in Trino ", n), func(t *testing.T) { require.Less(t, l.same(t, queries[n-1]).rows, 1000) })
	}
}

const wantedKeys = "CREATE TABLE wanted AS SELECT (range + 1) * 97 AS k, 'group ' || range % 10 AS name FROM range(100)"

func TestKeysGoToTheCluster(t *testing.T) {
	const lineitems = 600572
	l := newLake(t, "tpch/sf0.1", "")
	exec(t, l.plain, "CREATE TABLE lake.lineitem AS "+export(t, "SELECT l_partkey, l_quantity, l_extendedprice FROM tpch.\"sf0.1\".lineitem WHERE l_partkey % 97 = 0"))
	l.both(wantedKeys)
	seen := l.same(t, "SELECT name, count(*), sum(l_extendedprice), avg(l_quantity) FROM wanted JOIN lake.lineitem ON l_partkey = k GROUP BY name")
	t.Logf("%d of %d rows left Trino, statistics included", seen.rows, lineitems)
	require.Less(t, seen.rows, lineitems/100)
}

// BenchmarkLineitem gives the figures in docs/trino.md.
func BenchmarkLineitem(b *testing.B) {
	const join = "SELECT name, count(*), sum(l_extendedprice), avg(l_quantity) FROM wanted JOIN lake.lineitem ON l_partkey = k GROUP BY name"
	for _, c := range []struct{ name, options, query string }{
		{"keys", "", join},
		{"keys without pushdown", "&placement=local", join},
		{"top ten", "", "SELECT l_orderkey, l_comment FROM lake.lineitem ORDER BY l_extendedprice DESC, l_orderkey LIMIT 10"},
		{"small table", "", "SELECT count(*) FROM lake.region"},
	} {
		b.Run(c.name, func(b *testing.B) {
			l := newLake(b, "tpch/sf0.1", "&cache=off"+c.options)
			l.both(wantedKeys)
			require.NoError(b, l.fetch(c.query).Err)
			l.take()
			for b.Loop() {
				require.NoError(b, l.fetch(c.query).Err)
			}
			b.ReportMetric(float64(l.take().rows)/float64(b.N), "rows/op")
		})
	}
}
